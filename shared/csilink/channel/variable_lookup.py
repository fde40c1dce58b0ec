"""Lookup of the links and the metadata among a file's variables. See docs/formats.md."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from csilink.arrays import Array, Mask
from csilink.channel.axes import get_roles
from csilink.channel.cell import Cell, as_cell
from csilink.channel.checks import check_same_count
from csilink.channel.dataset import SAMPLES_VERSION, SEQUENCES_VERSION
from csilink.channel.layout import Layout
from csilink.errors import InvalidInputError
from csilink.files.iq_formats import PART_NAMES
from csilink.files.lazy_arrays import LazyArray, SplitComplexArray
from csilink.files.reading import ArrayFile, check_version, list_enclosing_groups

_METADATA_NAMES = ("cell", "channels_version", "los", "site", "period_s")
_PART_PATTERNS = ("{stem}_{part}", "{stem}{part}", "{stem}/{part}", "{part}_{stem}")
_COST2100_NAMES = {"HT", "HF_all"}


class Variable(NamedTuple):
    """A link in a file, under the name that the file spells.

    Attributes:
        imaginary_name: The imaginary part's variable, if `name` holds only the real part.
    """

    file: ArrayFile
    name: str
    imaginary_name: str | None = None

    def open(self) -> LazyArray:
        """Return the link's array, which may stay on disk."""
        values = self.file.open_array(self.name)
        if self.imaginary_name is None:
            return values
        imaginary = self.file.open_array(self.imaginary_name)
        if values.shape != imaginary.shape or {values.dtype.kind, imaginary.dtype.kind} - {*"fi"}:
            raise InvalidInputError(
                f"{self.file.path}: the real and imaginary parts {self.name} and "
                f"{self.imaginary_name} must be signed real arrays of one shape, got "
                f"{values.dtype} {list(values.shape)} and {imaginary.dtype} {list(imaginary.shape)}"
            )
        return SplitComplexArray(values, imaginary)


def find_links(
    file: ArrayFile, uplink_file: ArrayFile | None, dl_name: str | None, ul_name: str | None
) -> tuple[Variable, Variable | None]:
    """Find the downlink and the uplink. By default, the uplink is in an enclosing group."""
    is_single_link = bool(uplink_file) or file.path.suffix.lower() == ".npy"
    downlink = _require_link(file, dl_name, "dl", is_single_link)
    if uplink_file or ul_name:
        return downlink, _require_link(uplink_file or file, ul_name, "ul", is_single_link)
    groups = [] if is_single_link else list_enclosing_groups(downlink.name.rpartition("/")[0])
    uplinks = (_find_variable(file, "h_ul", group) for group in groups)
    return downlink, next(filter(None, uplinks), None)


def _require_link(file: ArrayFile, name: str | None, link: str, is_single_link: bool) -> Variable:
    """Find a link. In a file for one link, a lone array or pair of parts may have any name."""
    variable = _find_variable(file, name or f"h_{link}")
    if variable:
        return variable
    array_names = [
        array_name
        for array_name in file.names
        if not {*array_name.lower().split("/")} & {*_METADATA_NAMES}
    ]
    if not name and _COST2100_NAMES & set(array_names):
        raise InvalidInputError(
            f"{file.path} looks like a COST2100 file of CsiNet. Those hold normalised images of "
            "one antenna's downlink, not channel matrices, and they have no uplink"
        )
    if not name and is_single_link and len(array_names) in (1, 2):
        other_link = _find_variable(file, "h_ul" if link == "dl" else "h_dl")
        variable = _pair_with_other_part(file, array_names[0])
        if variable == other_link:
            raise InvalidInputError(
                f"{file.path} holds {variable.name}; give the downlink's file first"
            )
        if len(array_names) == 1 or variable.imaginary_name:
            return variable
    raise file.build_missing_error(name or f"h_{link}", f". Name the variable with --{link}-name")


def _find_variable(file: ArrayFile, name: str, group: str | None = None) -> Variable | None:
    """Find an array by its name, or a pair of parts by the name that they share."""
    exact_name = file.find(name, group)
    if exact_name:
        return _pair_with_other_part(file, exact_name)
    for real, imaginary in PART_NAMES:
        for pattern in _PART_PATTERNS:
            real_name = file.find(pattern.format(stem=name, part=real), group)
            imaginary_name = file.find(pattern.format(stem=name, part=imaginary), group)
            if real_name and imaginary_name:
                return Variable(file, real_name, imaginary_name)
    return None


def _pair_with_other_part(file: ArrayFile, name: str) -> Variable:
    """Return the variable `name`, with its counterpart if it is one part of a complex array."""
    group, _, base_name = name.rpartition("/")
    for candidates in _list_part_names(base_name.lower()):
        real_name, imaginary_name = (file.find(candidate, group) for candidate in candidates)
        if real_name and imaginary_name and file.open_array(name).dtype.kind != "c":
            return Variable(file, real_name, imaginary_name)
    return Variable(file, name)


def _list_part_names(name: str) -> Iterator[tuple[str, str]]:
    """Yield each pair of names, real part first, of which `name` could be one."""
    for real, imaginary in PART_NAMES:
        for part in (real, imaginary):
            if name.endswith(part):
                stem = name.removesuffix(part)
                yield stem + real, stem + imaginary
            if name.startswith(part):
                stem = name.removeprefix(part)
                yield real + stem, imaginary + stem


def stack_elements(stored: LazyArray, name: str, layout: Layout) -> LazyArray:
    """Stack the elements of a MATLAB cell array or struct array on the layout's sample axis.

    They count in the order of MATLAB's linear index. Any other array is returned unchanged.
    """
    if stored.dtype.kind != "O" or not isinstance(stored, np.ndarray):
        return stored
    roles = get_roles(layout.words, uplink=False)
    stack_role = "sample" if "sample" in roles else "time"
    if stack_role not in roles:
        raise InvalidInputError(f"{name} holds many arrays, and the layout has no axis for them")
    elements = stored.ravel("F").tolist()
    shapes = sorted({element.shape for element in elements})
    if len(shapes) > 1:
        raise InvalidInputError(
            f"{name} must hold arrays of one shape, got the shapes {shapes[0]} and {shapes[1]}"
        )
    # MATLAB drops trailing axes of length 1.
    shape = shapes[0] + (1,) * (len(roles) - 1 - len(shapes[0]))
    stacked: Array = np.stack(
        [element.reshape(shape) for element in elements], roles.index(stack_role)
    )
    return stacked


class FileMetadata:
    """The metadata beside the variable `name`, which holds `link`. Empty values count as absent.

    Attributes:
        version: The file's `channels_version`.
    """

    def __init__(self, file: ArrayFile, name: str, link: LazyArray) -> None:
        self._is_stacked = link.dtype.kind == "O"
        is_single_array = file.path.suffix.lower() == ".npy"
        values = {} if is_single_array else file.read(_METADATA_NAMES, name.rpartition("/")[0])
        self._values = {
            key: _collapse_repeated(value, link.shape) if self._is_stacked else value
            for key, value in values.items()
            if isinstance(value, dict) or value.size
        }
        version = self._values.get("channels_version", SAMPLES_VERSION)
        check_version(file.path, "channels", version, SEQUENCES_VERSION)
        self.version = int(np.ravel(version)[0])

    def merge_cell(self, requested: Cell | None, *, has_subcarriers: bool) -> Cell | None:
        """Return the file's cell, to which `requested` may add port phases and an unstated band.

        Raises:
            InvalidInputError: If the two cells differ in any other field.
        """
        value = self._values.get("cell")
        if value is None:
            return requested
        if not isinstance(value, dict) and (value.size != 1 or value.dtype.kind not in "SUO"):
            raise InvalidInputError(
                "cell must be a struct, or one string with a preset's name or JSON, got "
                f"{value.dtype} {list(value.shape)}"
            )
        declared = as_cell(value if isinstance(value, dict) else _decode_string(value.item()))
        if requested is None:
            return declared
        port_phase_deg = requested.port_phase_deg or declared.port_phase_deg
        merged = replace(declared, port_phase_deg=port_phase_deg)
        if has_subcarriers and declared.band_is_assumed:
            merged = replace(merged, subband_hz=requested.subband_hz)
        # Either may leave the spacing undeclared, as all files of the first release do.
        merged = replace(merged, subcarrier_hz=merged.subcarrier_hz or requested.subcarrier_hz)
        requested = replace(
            requested, subcarrier_hz=requested.subcarrier_hz or merged.subcarrier_hz
        )
        differences = merged.calibrated.describe_differences(requested.calibrated)
        if differences:
            raise InvalidInputError(
                f"the file states the cell {declared.calibrated}, not {requested.calibrated}: it "
                f"has {differences}"
            )
        return merged

    def get_los(self, sample_count: int) -> Mask | None:
        """Return whether each sample has a line of sight. 1 means yes; 0 and -1 mean no."""
        values = self._get_sample_values("los", sample_count)
        if values is None:
            return None
        if values.dtype.kind not in "biuf" or not np.isin(values, (-1, 0, 1)).all():
            raise InvalidInputError(
                f"los must be true or false for each sample, got {values.dtype} values such as "
                f"{values[:3]}"
            )
        return np.asarray(values == 1)

    def get_site(self, sample_count: int) -> Array | None:
        """Return each sample's site as a string."""
        values = self._get_sample_values("site", sample_count)
        return None if values is None else np.array(list(map(_decode_string, values.tolist())))

    def get_period_s(self) -> float | None:
        """Return the time between two steps."""
        if "period_s" not in self._values:
            return None
        values = np.ravel(self._values["period_s"])
        if len(values) != 1 or values.dtype.kind not in "iuf" or not 0 < values[0] < math.inf:
            raise InvalidInputError(f"period_s must be one positive number, got {values[:3]}")
        return float(values[0])

    def _get_sample_values(self, name: str, sample_count: int) -> Array | None:
        """Return a label as `[sample]`, broadcast if it is one value, or None if it is no array."""
        values = self._values.get(name)
        if not isinstance(values, np.ndarray):
            return None
        if values.size != 1:
            check_same_count("h_dl", sample_count, name, values.size)
        return np.broadcast_to(values.ravel("F" if self._is_stacked else "C"), sample_count)


def _collapse_repeated(value: Any, shape: tuple[int, ...]) -> Any:
    """Replace a value that every element of a struct array of `shape` repeats by one copy."""
    if isinstance(value, dict):
        return {name: _collapse_repeated(field, shape) for name, field in value.items()}
    is_repeated = value.shape == shape and all(
        np.array_equal(element, value.flat[0]) for element in value.flat
    )
    return np.asarray(value.flat[0]) if is_repeated else value


def _decode_string(value: object) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
