"""Named arrays in `.npy`, `.npz`, `.h5` and `.mat` files. Nothing is ever unpickled."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from csilink.arrays import Array
from csilink.errors import InvalidInputError
from csilink.files.lazy_arrays import (
    Hdf5Array,
    LazyArray,
    NpyFile,
    open_hdf5,
    translate_read_errors,
)

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".mat")
_MATLAB_ENCODING_ATTRIBUTES = {"MATLAB_object_decode", "MATLAB_sparse", "MATLAB_empty"}
_MAX_NAMES_SHOWN = 40
_MATLAB_EXTRA_ADVICE = (
    "MATLAB's strings, tables and objects need the matlab extra. In a csilink checkout, run: "
    "pip install '.[matlab]'. Or save text as characters, and other values in a struct"
)


class ArrayFile:
    """A file of named arrays, in any of the formats in `SUFFIXES`.

    Names match in any letter case. Those in a group or a struct are paths, as in `run/h_dl`.
    The numbers in an `.npy`, an `.h5` or a `.mat` v7.3 are read lazily, by slices.
    """

    def __init__(self, path: Path | str) -> None:
        check_suffix(path)
        self.path = Path(path)
        self._suffix = self.path.suffix.lower()
        self._hdf5_files: set[Any] = set()  # This one, and those behind its external links.
        self._openers: dict[str, Callable[[], LazyArray]] = {}
        self._attributes: dict[str, Callable[[], LazyArray]] = {}
        # MATLAB's structs and cell arrays, whose members are listed only once they are read.
        self._packed_names: list[str] = []
        # The members that cannot be decoded without the matlab extra.
        self._undecoded_names: set[str] = set()
        with translate_read_errors(self.path):
            self._index_variables()

    def close(self) -> None:
        """Release the handles of an HDF5 file. The other formats keep none open."""
        while self._hdf5_files:
            self._hdf5_files.pop().close()

    def _index_variables(self) -> None:
        """List the file's variables without reading their values."""
        path = self.path
        if self._suffix == ".npy":
            self._openers[path.stem] = partial(NpyFile, path)
        elif self._suffix == ".npz":
            with path.open("rb") as stream, NpzFile(stream) as file:
                self._openers = {name: partial(_read_npz_member, path, name) for name in file.files}
        else:
            import h5py

            if self._suffix != ".mat" or h5py.is_hdf5(path):
                self._index_hdf5(open_hdf5(path))
            else:
                self._index_v5()

    def _index_v5(self) -> None:
        from csilink.files.matlab import list_v5_variables, read_plain_array

        for name, is_plain in list_v5_variables(self.path).items():
            if is_plain:
                self._openers[name] = partial(read_plain_array, self.path, name)
            else:
                self._packed_names.append(name)

    def _index_hdf5(self, group: Any, prefix: str = "", ancestors: tuple[Any, ...] = ()) -> None:
        """List a group's attributes and members recursively. Links to `ancestors` are skipped."""
        self._hdf5_files.add(group.file)
        if "MATLAB_class" not in group.attrs:
            for name in group.attrs:
                self._attributes[f"{prefix}{name}".lower()] = partial(_read_attribute, group, name)
        for name in group:
            if name.startswith("#"):  # MATLAB's internal groups.
                continue
            node = group.get(name)
            if node is None:  # A broken link, which raises only when it is read.
                self._openers[prefix + name] = partial(group.__getitem__, name)
            elif _MATLAB_ENCODING_ATTRIBUTES & {*node.attrs} or _holds_references(node):
                self._packed_names.append(prefix + name)
            elif hasattr(node, "shape"):
                self._hdf5_files.add(node.file)
                self._openers[prefix + name] = partial(Hdf5Array, node, self.path)
            elif hasattr(node, "keys") and node not in (*ancestors, group):
                self._index_hdf5(node, f"{prefix}{name}/", (*ancestors, group))

    def _unpack_variables(self, target: str | None) -> None:
        """Unpack the MATLAB values on the path `target`, or without one, all that are readable."""
        for name in list(self._packed_names):
            if name not in self._packed_names:  # It was unpacked with its variable.
                continue
            if not target:
                with suppress(InvalidInputError):
                    self._unpack_variable(name)
            elif _is_nested(name, target) or _is_nested(target, name):
                self._unpack_variable(name)

    def _unpack_variable(self, name: str) -> None:
        """Read the top-level MATLAB variable that holds `name`, and list its arrays."""
        from csilink.files.matlab import read_nested_arrays

        variable = name.partition("/")[0]
        with translate_read_errors(self.path, name):
            arrays = read_nested_arrays(self.path, variable)
        self._undecoded_names |= {key for key, array in arrays.items() if array is None}
        openers = {
            key: partial(_require_decoded, self.path, key, array) for key, array in arrays.items()
        }
        self._openers = openers | self._openers
        self._packed_names = [
            packed for packed in self._packed_names if packed.partition("/")[0] != variable
        ]

    @property
    def names(self) -> list[str]:
        """The sorted paths of all arrays."""
        self._unpack_variables(None)
        return sorted([*self._openers, *self._packed_names])

    def find(self, name: str, group: str | None = None) -> str | None:
        """Return the path of `name` as the file spells it, within `group` or else anywhere."""
        if self._suffix == ".mat":
            name = name.replace(".", "/")
        target = f"{group or ''}/{name}".strip("/")
        self._unpack_variables(target)
        if target in self._openers:
            return target
        matches = [key for key in self._openers if key.lower() == target.lower()]
        if not matches and group is None:
            matches = [key for key in self.names if key.lower().endswith(f"/{target.lower()}")]
        if len(matches) > 1:
            raise InvalidInputError(
                f"{self.path} has names that differ only in case or group: {', '.join(matches)}. "
                "Give one of them exactly"
            )
        return matches[0] if matches else None

    def open_array(self, name: str) -> LazyArray:
        """Return the array `name`, which may stay on disk, or raise `InvalidInputError`."""
        exact_name = self.find(name)
        if exact_name is None:
            raise self.build_missing_error(name)
        with translate_read_errors(self.path, exact_name):
            return self._openers[exact_name]()

    def build_missing_error(self, name: str, advice: str = "") -> InvalidInputError:
        """Return the error for a missing array, which lists the arrays that the file has."""
        available = ", ".join(self.names[:_MAX_NAMES_SHOWN]) or "nothing"
        if self._undecoded_names:
            undecoded = ", ".join(sorted(self._undecoded_names))
            advice += f". It may be in {undecoded}: {_MATLAB_EXTRA_ADVICE}"
        return InvalidInputError(
            f"{self.path} has no array named {name}; it holds {available}{advice}"
        )

    def read(self, names: Collection[str], group: str = "") -> dict[str, Any]:
        """Read each of `names` that exists, from `group` or the nearest group that encloses it.

        HDF5 attributes count too. A struct or a group is returned as a dict of arrays.
        """
        values = {}
        for name in names:
            for enclosing_group in list_enclosing_groups(group):
                value = self._read_value(name, enclosing_group)
                if value is not None:
                    values[name] = value
                    break
        return values

    def _read_value(self, name: str, group: str) -> Array | dict[str, Array] | None:
        """Read the array, attribute or struct `name` in `group`, or return None without one."""
        exact_name = self.find(name, group)
        if exact_name:
            return np.asarray(self.open_array(exact_name)[()])
        path = f"{group}/{name}".strip("/").lower()
        with translate_read_errors(self.path, path):
            if path in self._attributes:
                return np.asarray(self._attributes[path]())
            fields = {
                key[len(path) + 1 :]: np.asarray(opener()[()])
                for key, opener in (self._attributes | self._openers).items()
                if key.lower().startswith(f"{path}/")
            }
        return fields or None


def _is_nested(path: str, parent: str) -> bool:
    """Return whether `path` is `parent` or lies within it, in any letter case."""
    return f"{path.lower()}/".startswith(f"{parent.lower()}/")


def list_enclosing_groups(group: str) -> list[str]:
    """Return `group` and each group that encloses it, up to the root, whose name is empty."""
    parts = group.split("/") if group else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def _require_decoded(path: Path, name: str, array: Array | None) -> Array:
    if array is None:
        raise InvalidInputError(f"cannot read {name} in {path}: {_MATLAB_EXTRA_ADVICE}")
    return array


def _read_npz_member(path: Path, name: str) -> Array:
    with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
        return np.asarray(file[name])


def _read_attribute(group: Any, name: str) -> Array:
    return np.asarray(group.attrs[name])


def _holds_references(node: Any) -> bool:
    """Return whether a dataset holds references, as a cell array or a struct array's field does."""
    return "ref" in (getattr(getattr(node, "dtype", None), "metadata", None) or {})


def check_suffix(path: Path | str) -> None:
    """Raise `InvalidInputError` unless `path` ends in one of `SUFFIXES`."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InvalidInputError(
            f"{path} must end in one of {', '.join(SUFFIXES)}; pickled files are never opened"
        )


def check_version(path: Path | str, kind: str, version: object, max_version: int) -> None:
    """Raise `InvalidInputError` unless `version` is one integer from 1 to `max_version`."""
    supported = [[number] for number in range(1, max_version + 1)]
    if np.ravel(np.asarray(version)).tolist() not in supported:
        raise InvalidInputError(
            f"{path} has {kind} format version {version}, and this csilink reads up to "
            f"{max_version}"
        )
