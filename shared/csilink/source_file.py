"""Static analysis of a module's file: its imports, code objects and literal constants."""

import ast
import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType

_IMPORT_FUNCTIONS = ("import_module", "importlib.import_module", "__import__")


class SourceFile:
    """A module's file as it is now. One that is not valid Python source has only a digest.

    Attributes:
        digest: The SHA-256 of the content, whatever its line endings.
        code_objects: The code of the module and of all its functions and classes.
    """

    def __init__(self, path: Path) -> None:
        content = path.read_bytes().replace(b"\r\n", b"\n")
        self.digest = hashlib.sha256(content).hexdigest()
        self.code_objects = frozenset[CodeType]()
        self._tree = ast.Module(body=[], type_ignores=[])
        with suppress(SyntaxError, ValueError):
            self._tree = ast.parse(content)
            self.code_objects = frozenset(
                walk_code(compile(self._tree, path, "exec", dont_inherit=True))
            )
        nodes = list(ast.walk(self._tree))
        self._assignment_counts = Counter(
            node.id if isinstance(node, ast.Name) else node.attr
            for node in nodes
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
        )

    def list_imports(self, package: str | None) -> Iterator[str]:
        """Yield the absolute names that the file imports: modules, and their attributes."""
        for node in ast.walk(self._tree):
            with suppress(ImportError):  # A relative import outside a package cannot run.
                match node:
                    case ast.Import(names=aliases):
                        yield from (alias.name for alias in aliases)
                    case ast.ImportFrom(module=module, names=aliases, level=level):
                        parent = resolve_name("." * level + (module or ""), package)
                        yield from (f"{parent}.{alias.name}" for alias in aliases)
                    case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                        if ast.unparse(function) in _IMPORT_FUNCTIONS:
                            yield resolve_name(name, package)

    def list_constants(self, class_name: str | None = None) -> Iterator[tuple[str, object]]:
        """Yield the names that are assigned once, to an immutable literal, with their values.

        Args:
            class_name: A class at the top level, whose body is read in place of the module's.
        """
        body = self._tree.body
        if class_name is not None:
            classes = [node for node in body if isinstance(node, ast.ClassDef)]
            body = [each for node in classes if node.name == class_name for each in node.body]
        for statement in body:
            match statement:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=expression)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as expression)
                ) if self._assignment_counts[name] == 1:
                    try:
                        value = ast.literal_eval(expression)
                        hash(value)
                    except ValueError, TypeError:
                        continue
                    yield name, value


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all the code objects that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)
