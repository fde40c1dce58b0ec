"""A digest of all the user's code that a class can run.

Code in a file is covered by the file's content, and by that of the user's modules that it imports.
Neither paths nor the values that the code computes enter the digest, so it is the same wherever the
files are. Where a loaded function or constant differs from its file, as after an edit without a
reload, the loaded one is covered too.

Code with no file, as in a notebook, is covered by its bytecode and by the values that it refers to.
"""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from csilink.import_graph import find_module_spec
from csilink.source_file import SourceFile, walk_code

type _Namespace = Mapping[str, Any]

_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_GENERATED_FILENAME = "<string>"
"""The `co_filename` of the methods that `dataclass` and `namedtuple` generate."""
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_PICKLE_PROTOCOL = 4
_HEAP_TYPE_FLAG = 1 << 9
"""`Py_TPFLAGS_HEAPTYPE`, which every class written in Python has."""


def digest_user_code(root: type, packages: Collection[str]) -> str:
    """Hash the code that `root` can run, except for csilink, Python and installed packages.

    Args:
        packages: The top-level packages that are the user's even if they are installed.
    """
    walker = _CodeWalker(packages)
    root_digest = walker.digest(root)
    return _hash([root_digest, sorted(walker.file_digests)])


class _CodeWalker:
    """Digests objects by value, and collects the digests of the user's files that they lead to."""

    def __init__(self, packages: Collection[str]) -> None:
        self.file_digests = set[str]()
        self._packages = packages
        self._files = dict[str, SourceFile]()
        # Both hold their objects, so that no id is used again.
        self._digests = dict[int, tuple[object, str]]()
        self._scanned = dict[int, object]()

    def digest(self, value: object) -> str:
        """Hash any object by value."""
        if type(value) in _SCALARS:
            return _hash(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "cycle"
            self._digests[id(value)] = value, _hash(self._describe(value))
        return self._digests[id(value)][1]

    def _describe(self, value: Any) -> object:
        """Return an object whose `repr` stands for `value` in any process."""
        if isinstance(value, ModuleType):
            self._scan_module(vars(value))
            return value.__name__
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, CodeType):
            return self._describe_code(value)
        functions = _list_wrapped(value)
        if functions:
            return [self.digest(each) for each in (type(value), *functions)]
        if type(value) in (list, tuple):
            return [self.digest(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if type(value) is dict:
            return [(self.digest(key), self.digest(each)) for key, each in value.items()]
        return self.digest(type(value)), self.digest(_get_state(value))

    def _describe_class(self, cls: type) -> object:
        """Describe a class by name if a library or a file covers it, and else by its members."""
        module = _get_module_namespace(cls)
        if self._is_library(module):
            # `exec` and `type` can leave a library's name in the `__module__` of the user's class.
            is_exported = cls.__qualname__.partition(".")[0] in module
            if is_exported or not cls.__flags__ & _HEAP_TYPE_FLAG:
                return cls.__module__, cls.__qualname__
        elif _is_declared_in_file(cls):
            self._scan_class(cls)
            return cls.__qualname__
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("__") or (callable(member) and name.endswith("__"))
        }
        members.pop("__annotate_func__", None)
        return cls.__qualname__, self.digest(cls.__bases__), self.digest(members)

    def _describe_function(self, function: FunctionType) -> object:
        """Describe a function by name if a library or a file covers it, and else by its code."""
        module = function.__globals__
        wrapped = self.digest(_list_wrapped(function))
        if self._is_library(module):
            return function.__qualname__, wrapped
        code = function.__code__
        is_in_file = _is_in_file(function)
        if is_in_file:
            self._scan_member(function)
            if "<locals>" not in code.co_qualname:
                return code.co_qualname, code.co_firstlineno
        bound = [function.__defaults__, function.__kwdefaults__, *_list_closure_values(function)]
        if is_in_file:
            return code.co_qualname, code.co_firstlineno, self.digest(bound)

        referenced = {}
        parent = ""
        for instruction in (
            each for nested_code in walk_code(code) for each in dis.get_instructions(nested_code)
        ):
            name = instruction.argval
            if instruction.opname in _GLOBAL_LOADS and name in module:
                referenced[name] = module[name]
            elif instruction.opname == "IMPORT_NAME":
                parent = name
                self._scan_import(name)
            elif instruction.opname == "IMPORT_FROM":
                self._scan_import(f"{parent}.{name}")
        return self.digest([code, bound, referenced]), wrapped

    def _describe_code(self, code: CodeType) -> object:
        """Describe bytecode without its file name and line numbers, which vary between runs."""
        signature = code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars
        instructions = code.co_code, code.co_exceptiontable, code.co_names
        return signature, instructions, self.digest(code.co_consts)

    def _scan_module(self, module: _Namespace) -> None:
        """Cover a loaded module of the user's that has a file, and all that it leads to."""
        if self._is_library(module) or not _has_file(module) or not self._mark_scanned(module):
            return
        file = self._read_file(module["__file__"], module.get("__package__"))
        self._scan_constants(module, file.list_constants())
        for name, member in list(module.items()):
            # A package also holds the submodules that unrelated code has imported.
            if (
                not isinstance(member, ModuleType)
                or member.__name__ != f"{module['__name__']}.{name}"
            ):
                self._scan_member(member)

    def _scan_class(self, cls: type) -> None:
        """Cover a user's class: its module, its constants, its bases and its members."""
        module = _get_module_namespace(cls)
        if self._is_library(module) or not self._mark_scanned(cls):
            return
        self._scan_module(module)
        if _has_file(module):
            file = self._files[module["__file__"]]
            self._scan_constants(vars(cls), file.list_constants(cls.__qualname__))
        for member in (*cls.__bases__, *vars(cls).values()):
            self._scan_member(member)

    def _scan_member(self, member: object) -> None:
        """Cover the code that a member of a module or of a class in a file holds, but no data."""
        if isinstance(member, ModuleType):
            self._scan_module(vars(member))
            return
        if isinstance(member, type):
            self._scan_class(member)
            return
        for wrapped in _list_wrapped(member):
            self._scan_member(wrapped)
        if not isinstance(member, FunctionType) or self._is_library(member.__globals__):
            return
        if _is_in_file(member):
            self._scan_module(member.__globals__)
            if member.__code__ not in self._files[member.__globals__["__file__"]].code_objects:
                self.file_digests.add(self.digest(member.__code__))
        elif member.__code__.co_filename != _GENERATED_FILENAME:
            self.file_digests.add(self.digest(member))

    def _scan_constants(self, loaded: _Namespace, declared: Iterator[tuple[str, object]]) -> None:
        """Cover the loaded values that differ from the literals in their file."""
        for name, literal in declared:
            value = loaded.get(name, literal)
            if type(value) in (*_SCALARS, tuple) and self.digest(value) != self.digest(literal):
                self.file_digests.add(self.digest([name, value]))

    def _scan_import(self, dotted_name: str) -> None:
        """Cover the modules that importing `dotted_name` would run, without importing them."""
        for name in accumulate(dotted_name.split("."), "{}.{}".format):
            if sys.modules.get(name) is not None:
                module = vars(sys.modules[name])
                if self._is_library(module):
                    return
                self._scan_module(module)
                continue
            spec = find_module_spec(name)
            if spec is None or self._is_library({"__name__": name, "__file__": spec.origin}):
                return
            if spec.has_location and spec.origin:
                self._read_file(spec.origin, spec.parent)

    def _read_file(self, path: str, package: str | None) -> SourceFile:
        """Cover a file, and those that it imports."""
        if path not in self._files:
            file = self._files[path] = SourceFile(Path(path))
            self.file_digests.add(file.digest)
            for name in file.list_imports(package):
                self._scan_import(name)
        return self._files[path]

    def _mark_scanned(self, value: object) -> bool:
        """Mark `value` as scanned, and return whether it was unmarked."""
        is_new = id(value) not in self._scanned
        self._scanned[id(value)] = value
        return is_new

    def _is_library(self, module: _Namespace) -> bool:
        """Return whether a module belongs to csilink, Python or an installed package."""
        package = module.get("__name__", "").partition(".")[0]
        if package == "csilink" or package in sys.builtin_module_names:
            return True
        if package in self._packages or not module.get("__file__"):
            return False
        path = Path(module["__file__"])
        is_installed = not _INSTALL_DIRECTORIES.isdisjoint(path.parts)
        return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))


def _hash(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _get_module_namespace(cls: type) -> _Namespace:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def _has_file(module: _Namespace) -> bool:
    return Path(module.get("__file__") or "").is_file()


def _is_declared_in_file(cls: type) -> bool:
    """Return whether a `class` statement in a file, outside any function, defines `cls`."""
    module = _get_module_namespace(cls)
    if not _has_file(module) or "<locals>" in cls.__qualname__:
        return False
    code_objects = SourceFile(Path(module["__file__"])).code_objects
    return any(code.co_qualname == cls.__qualname__ for code in code_objects)


def _is_in_file(function: FunctionType) -> bool:
    module = function.__globals__
    return _has_file(module) and Path(function.__code__.co_filename) == Path(module["__file__"])


def _list_wrapped(value: object) -> list[object]:
    """Return the functions that a descriptor or a decorator's result calls."""
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    # A static lookup, as a proxy object may answer to any name.
    wrapped = inspect.getattr_static(value, "__wrapped__", None)
    return [wrapped] if callable(wrapped) else []


def _list_closure_values(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            yield None


def _get_state(value: Any) -> object:
    """Return an object's content as pickling sees it, or None for a lock, a session or the like."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            # A tensor's pickle holds its address.
            return np.array(value.tolist())
        state = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # Each library has an error of its own for what it cannot pickle.
        return None
    if isinstance(state, str):
        return state
    return [list(each) if isinstance(each, Iterator) else each for each in state]
