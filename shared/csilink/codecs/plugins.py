"""Adapts a user's Python class to a `Scheme`. See docs/own-codec.md."""

import pkgutil
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import invalidate_caches
from numbers import Integral
from pathlib import Path
from threading import Lock, RLock
from types import ModuleType
from typing import Any, override

import numpy as np

from csilink.arrays import Bytes, Complex, unit
from csilink.channel.cell import Cell
from csilink.code_digest import digest_user_code
from csilink.codecs.payload import as_payload
from csilink.codecs.scheme import Factory, Measurement, Scheme, State
from csilink.errors import InvalidInputError

ENTRY_POINTS = "csilink.codecs"
_CODEC_METHODS = {"encode", "decode"}

_import_lock = RLock()
_added_directories: list[str] = []
"""What `_run_file` has added to the end of `sys.path`, the latest first."""
_neighbour_names: set[str] = set()
"""The modules that the latest file has imported from its own directory."""


def find_class(import_path: str) -> tuple[str, Factory]:
    """Return the name and the factory of the codec class that `import_class` loads."""
    with _import_lock:
        return import_path.rpartition(":")[2], as_factory(import_class(import_path))


def import_class(import_path: str) -> type:
    """Load `FILE.py:CLASS`, where the file may import its neighbours, or `MODULE:CLASS`."""
    source, _, name = import_path.rpartition(":")
    if import_path.endswith(".py"):
        source = import_path
        name = ""
    with _import_lock:
        if source.endswith(".py"):
            user_class = getattr(_run_file(Path(source)), name, None)
        else:
            try:
                user_class = pkgutil.resolve_name(import_path)
            except (ImportError, AttributeError, ValueError) as error:
                raise InvalidInputError(f"cannot import {import_path}: {error}") from error
        if not isinstance(user_class, type):
            raise InvalidInputError(f"{source} has no class {name!r}; name one as FILE.py:CLASS")
        return user_class


def _run_file(path: Path) -> ModuleType:
    """Run a file as a new module, and let it import its neighbours as they are now."""
    if not path.is_file():
        raise InvalidInputError(f"{path} does not exist")
    path = path.resolve()
    # Otherwise an edited neighbour, or one of the same name in another directory, would be hidden.
    while _neighbour_names:
        sys.modules.pop(_neighbour_names.pop(), None)
    directory = str(path.parent)
    if directory not in sys.path or directory in _added_directories:
        sys.path[:] = [entry for entry in sys.path if entry not in _added_directories]
        _added_directories[:] = dict.fromkeys([directory, *_added_directories])
        sys.path.extend(_added_directories)
    invalidate_caches()

    module = ModuleType(f"<{path.stem}>")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    earlier_names = set(sys.modules)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        for name in set(sys.modules) - earlier_names:
            if _is_neighbour(name, path.parent):
                _neighbour_names.add(name)
    return module


def _is_neighbour(module_name: str, directory: Path) -> bool:
    """Return whether a loaded module was found through `directory` on `sys.path`."""
    file = getattr(sys.modules[module_name], "__file__", None)
    top_level = directory / module_name.partition(".")[0]
    if file is None:
        return top_level.is_dir()
    return Path(file).is_relative_to(top_level) or Path(file) == top_level.with_suffix(".py")


@cache
def find_installed_codecs() -> dict[str, Factory]:
    """Return the codecs that packages offer as entry points. Each is imported on first use."""
    from importlib.metadata import entry_points

    return {each.name: _EntryPointFactory(each.value) for each in entry_points(group=ENTRY_POINTS)}


@dataclass(frozen=True)
class _EntryPointFactory:
    """The factory of an entry point's codec, which imports its class on first use."""

    import_path: str

    @cached_property
    def _factory(self) -> Factory:
        return find_class(self.import_path)[1]

    @property
    def usual_cell(self) -> object:
        return getattr(self._factory, "usual_cell", None)

    def __call__(self, name: str, cell: Cell, rank: int) -> Scheme:
        return self._factory(name, cell, rank)


def as_factory(user_class: type) -> Factory:
    """Make a plain class or a `Scheme` into a scheme whose identity covers the user's code."""
    if issubclass(user_class, Scheme) and user_class.__module__.startswith("csilink."):
        return user_class
    missing = [
        name for name in ("uses_uplink", "encode", "decode") if not hasattr(user_class, name)
    ]
    if missing:
        raise InvalidInputError(f"the class {user_class.__name__} lacks {', '.join(missing)}")
    codec_classes = [
        user_class,
        *(base for base in user_class.__mro__ if vars(base).keys() & _CODEC_METHODS),
    ]
    packages = {each.__module__.partition(".")[0] for each in codec_classes}
    members: dict[str, object] = {"_code_digest": digest_user_code(user_class, packages)}
    if issubclass(user_class, Scheme):
        return type(user_class.__name__, (_CodeIdentity, user_class), members)
    members |= {"user_class": user_class, "usual_cell": getattr(user_class, "usual_cell", None)}
    return type(user_class.__name__, (_CodeIdentity, _PlainClassScheme), members)


class _CodeIdentity(Scheme):
    """Adds the digest of the user's code to the identity that a scheme gives itself."""

    _code_digest: str
    _assigned_identity: str | None = None

    @property
    def identity(self) -> str:
        declared = super().identity if self._assigned_identity is None else self._assigned_identity
        return f"{declared} {self._code_digest}"

    @identity.setter
    def identity(self, value: str) -> None:
        self._assigned_identity = value


class _PlainClassScheme(Scheme):
    """Wraps a class that is not a `Scheme`, and validates what it returns.

    The user's code gets copies of the arrays, and one call at a time.
    """

    user_class: Any
    single_layer = True

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        self._lock = Lock()
        try:
            self._instance = self.user_class(cell)
        except ValueError as error:
            raise InvalidInputError(str(error)) from error
        bits = getattr(self._instance, "bits", None)
        if not isinstance(bits, Integral) or bits < 0:
            raise InvalidInputError(f"{name}.bits must be a non-negative integer, got {bits!r}")
        self.bits = int(bits)
        self.uses_uplink = bool(self.user_class.uses_uplink)
        self.complexity = getattr(self._instance, "complexity", None)

    @property
    def identity(self) -> str:
        return f"{self.user_class.__name__} {getattr(self._instance, 'identity', '')}"

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        with self._lock:
            returned = np.array(self._instance.encode(measured.h.copy()))
        try:
            payload = as_payload(returned, self.bits)
        except InvalidInputError as error:
            raise InvalidInputError(f"{self.name}.encode: {error}") from error
        if len(payload) != len(measured.h):
            raise InvalidInputError(
                f"{self.name}.encode must return {len(measured.h)} payloads, one for each sample, "
                f"got {len(payload)}"
            )
        return payload

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        h_ul = state["h_ul"].copy() if state else None
        with self._lock:
            precoder = np.array(self._instance.decode(payload.copy(), h_ul), np.complex128)
        shape = len(payload), self.cell.subbands, self.cell.ports, 1
        if precoder.shape != shape:
            raise InvalidInputError(
                f"{self.name}.decode must return the shape {list(shape)} (sample, subband, "
                f"bs_antenna, layer), got {list(precoder.shape)}"
            )
        if not (np.isfinite(precoder).all() and precoder.any(axis=2).all()):
            raise InvalidInputError(f"{self.name}.decode returned a zero or non-finite precoder")
        return unit(precoder[..., 0]).astype(np.complex64)[..., None], {}
