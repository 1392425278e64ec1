"""What is bound in `sys.modules` and in the top-level modules, where programs and packages patch things."""

import operator
import sys
from collections.abc import Container, Iterator
from types import ModuleType
from typing import Any, NamedTuple

MISSING: Any = object()
MODULES = "sys.modules"
# The first three are followed by their contents. The last is only a cache.
_NOT_FOLLOWED = ("sys.path", "sys.argv", "warnings.filters", "tempfile.tempdir")


class Binding(NamedTuple):
    owner: str
    """A module's name, or `MODULES`."""
    namespace: dict[str, Any]
    name: str
    old: Any
    new: Any

    def bind(self, value: Any) -> None:
        if value is MISSING:
            self.namespace.pop(self.name, None)
        else:
            self.namespace[self.name] = value


def namespace_of(module: object) -> dict[str, Any]:
    """`vars` would make a lazy module load itself."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


class Namespaces:
    def __init__(self) -> None:
        modules = sys.modules.copy()
        live = {name: namespace_of(module) for name, module in modules.items() if "." not in name}
        self._copies = {name: (namespace, namespace.copy()) for name, namespace in live.items()}
        self._copies[MODULES] = sys.modules, modules

    def changes(self, but_for: Container[str] = ()) -> Iterator[Binding]:
        """Since this was made. `but_for` are names of modules. Private attributes are left out."""
        for owner, (namespace, old) in self._copies.items():
            is_same = len(namespace) == len(old) and all(map(operator.is_, namespace.values(), old.values()))
            if is_same or owner in but_for:
                continue
            new = namespace.copy()
            bound = [name for name, value in new.items() if old.get(name, MISSING) is not value]
            for name in (*bound, *(old.keys() - new.keys())):
                is_left_out = name in but_for if owner == MODULES else _is_private(owner, name)
                if not is_left_out:
                    yield Binding(owner, namespace, name, old.get(name, MISSING), new.get(name, MISSING))


def _is_private(owner: str, name: object) -> bool:
    return str(name).startswith("_") or f"{owner}.{name}" in _NOT_FOLLOWED
