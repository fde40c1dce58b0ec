"""The source files that a module depends on, found without importing anything."""

import hashlib
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

# Parsing whole modules with `ast` would take ten times as long, at every start. A false match, as
# in a docstring, can only add a dependency.
_IMPORT_STATEMENT = re.compile(
    r"^ *(?:from +(?P<parent>[\w.]+) +)?import +(?P<names>\([^)]*\)|.*)", re.MULTILINE
)
_DOTTED_NAME = re.compile(r"\w+(?:\.\w+)*")
_DIGEST_BYTES = 8


@dataclass(frozen=True)
class ModuleSource:
    """A module's source file, as this process first read it."""

    path: Path
    digest: bytes
    imported_names: frozenset[str]
    """The absolute names in its import statements: modules, and attributes of modules."""


@cache
def collect_sources(*module_names: str) -> tuple[ModuleSource, ...]:
    """Read these modules, and all that they import transitively from their top-level packages."""
    packages = {name.partition(".")[0] for name in module_names}
    sources: dict[str, ModuleSource] = {}
    pending = set(module_names)
    while pending:
        name = pending.pop()
        if name in sources or name.partition(".")[0] not in packages:
            continue
        source = read_source(name)
        if source is not None:
            sources[name] = source
            pending |= source.imported_names
    return tuple(sources[name] for name in sorted(sources))


def digest_sources(sources: Iterable[ModuleSource]) -> str:
    """Hash the content of source files, whatever their directory and modification times."""
    digests = b"".join(source.digest for source in sources)
    return hashlib.blake2b(digests, digest_size=_DIGEST_BYTES).hexdigest()


@cache
def read_source(module_name: str) -> ModuleSource | None:
    """Read a module's file. Return None if `module_name` is not a module with a file."""
    spec = find_module_spec(module_name)
    if spec is None or spec.origin is None or not Path(spec.origin).is_file():
        return None
    path = Path(spec.origin)
    content = path.read_bytes()
    return ModuleSource(
        path=path,
        digest=hashlib.blake2b(content).digest(),
        imported_names=_parse_imports(content.decode(errors="replace"), spec.parent),
    )


def find_module_spec(module_name: str) -> ModuleSpec | None:
    """Locate a module. Unlike `importlib.util.find_spec`, this does not import its parents."""
    if module_name in sys.modules:
        return sys.modules[module_name].__spec__
    parent_name = module_name.rpartition(".")[0]
    if not parent_name:
        return find_spec(module_name)
    parent = find_module_spec(parent_name)
    if parent is None or parent.submodule_search_locations is None:
        return None
    return PathFinder.find_spec(module_name, parent.submodule_search_locations)


def _parse_imports(text: str, package: str | None) -> frozenset[str]:
    """List the absolute names that the source `text` of a module in `package` imports."""
    imported_names: set[str] = set()
    for statement in _IMPORT_STATEMENT.finditer(text):
        names = _DOTTED_NAME.findall(statement["names"])
        if statement["parent"] is None:
            imported_names.update(names)
        else:
            parent = resolve_name(statement["parent"], package)
            imported_names.add(parent)
            imported_names.update(f"{parent}.{name}" for name in names)
    return frozenset(imported_names)
