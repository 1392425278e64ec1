"""The names that cells have for modules and for what is in them, which a reload gives their new values."""

import ast
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tpusystem_agent.injected.imports.observing.namespaces import namespace_of
from tpusystem_agent.session.interpreter.sync.imports import in_own_scope

_MISSING = object()


class Origin(NamedTuple):
    module: str
    attribute: str | None
    """None for the module itself."""


class CellNames:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names
        self._imported: dict[str, Origin] = {}
        self._starred: dict[str, None] = {}
        self.modules: dict[str, None] = {}
        """Those that cells have asked for, in that order."""

    def note_cell(self, cell: ast.Module) -> None:
        """Nothing but its import tells where a constant has come from."""
        for node in in_own_scope(cell):
            if isinstance(node, ast.Import):
                self.modules |= {one.name: None for one in node.names if one.name in sys.modules}
            elif isinstance(node, ast.ImportFrom) and node.module and node.module in sys.modules:
                self._note_import(node.module, node.names)
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self._imported.pop(node.id, None)

    def origins_in(self, modules: Mapping[str, object]) -> dict[str, Origin]:
        """A name also follows a function or a class that it was assigned."""
        known = {id(module): Origin(name, None) for name, module in modules.items()}
        for name, module in modules.items():
            for attribute, value in namespace_of(module).items():
                if callable(value) and getattr(value, "__module__", None) == name:
                    is_its_name = getattr(value, "__name__", None) == attribute
                    if is_its_name or id(value) not in known:
                        known[id(value)] = Origin(name, attribute)
        assigned = {alias: known[id(value)] for alias, value in self._names.items() if id(value) in known}
        return assigned | {
            alias: origin
            for alias, origin in self._imported.items()
            if origin.module in modules and alias in self._names
            if namespace_of(modules[origin.module]).get(origin.attribute or "", _MISSING)
            is self._names[alias]
        }

    def renew(self, origins: Mapping[str, Origin], replaced: Mapping[str, object]) -> Iterator[str]:
        """Yields the names for which there is no new value. They keep the old."""
        for alias, (name, attribute) in origins.items():
            module = sys.modules.get(name, _MISSING)
            value = module if attribute is None else namespace_of(module).get(attribute, _MISSING)
            if value is _MISSING:
                yield alias
            else:
                self._names[alias] = value
        for name in self._starred.keys() & replaced.keys() & sys.modules.keys():
            for attribute in _public(name).keys() - self._names.keys():
                self._names[attribute], self._imported[attribute] = (
                    _public(name)[attribute],
                    Origin(name, attribute),
                )

    def _note_import(self, module: str, names: list[ast.alias]) -> None:
        self.modules[module] = None
        for one in names:
            if one.name == "*":
                self._starred[module] = None
                self._imported |= {name: Origin(module, name) for name in _public(module)}
            else:
                self._imported[one.asname or one.name] = Origin(module, one.name)
                if (submodule := f"{module}.{one.name}") in sys.modules:
                    self.modules[submodule] = None


def _public(module: str) -> dict[str, Any]:
    names = namespace_of(sys.modules[module])
    listed = names.get("__all__", [name for name in names if not name.startswith("_")])
    return {name: names[name] for name in listed if name in names}
