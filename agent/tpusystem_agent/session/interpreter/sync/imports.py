"""Who imports whom: what a module's source says, and what was seen to happen."""

import ast
import functools
import importlib.util
import inspect
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field

_DYNAMIC = ("import_module", "__import__")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


@dataclass
class Uses:
    """All that a module may have read, wherever in its source that is asked for."""

    modules: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    """It has these by name, and so also their submodules."""
    file_names: set[str] = field(default_factory=set)
    any_module: bool = False
    """It works out which to import."""

    def includes(self, module: str) -> bool:
        return self.any_module or module in self.modules or not self.packages.isdisjoint(with_parents(module))


def with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


@functools.lru_cache(4096)
def uses_of(source: bytes, package: str) -> Uses:
    uses = Uses()
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        # It is not what was imported, so nothing is known of that.
        return Uses(any_module=True)
    for node in nodes:
        if isinstance(node, ast.Import):
            uses.packages |= {one.name if one.asname else one.name.partition(".")[0] for one in node.names}
        elif isinstance(node, ast.ImportFrom) and (module := _absolute(node, package)):
            uses.modules.add(module)
            uses.packages |= {f"{module}.{one.name}".removesuffix(".*") for one in node.names}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            uses.file_names.add(posixpath.basename(node.value))
        elif isinstance(node, ast.Call) and _name_of(node.func) in _DYNAMIC:
            name = getattr(node.args[0], "value", None) if node.args else None
            if isinstance(name, str) and not name.startswith("."):
                uses.packages.add(name.partition(".")[0])
            else:
                uses.any_module = True
    return uses


def _absolute(node: ast.ImportFrom, package: str) -> str | None:
    try:
        return importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return None


def _name_of(function: ast.expr) -> str | None:
    return getattr(function, "id", None) or getattr(function, "attr", None)


def in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    """In the order of the source, without the insides of functions, classes and comprehensions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from in_own_scope(child)


class ImportLog:
    """A finder that finds nothing. It sees imports begin, also those that a library makes for a module."""

    def __init__(self) -> None:
        self.importers: dict[str, tuple[str, ...]] = {}
        """For each module, in the order in which they began, those that were being imported at the time."""

    def find_spec(self, name: str, *_: object) -> None:
        self.importers[name] = tuple(modules_being_imported())


def modules_being_imported() -> Iterator[str]:
    """By this thread, the innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            yield frame.f_globals.get("__name__", "")
        frame = frame.f_back
