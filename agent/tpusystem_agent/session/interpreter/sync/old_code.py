"""Knows the code of modules that have been replaced, and finds the values that still hold some."""

import gc
import sys
import weakref
from collections.abc import Collection, Iterable, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from tpusystem_agent.injected.imports.observing.namespaces import namespace_of

_MARK = "__tpusystem_replaced__"
_MOST_OBJECTS = 1_000_000


class OldCode:
    def __init__(self) -> None:
        self._classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()

    def add(self, modules: Iterable[object], classes: Iterable[type]) -> None:
        for module in modules:
            namespace_of(module)[_MARK] = True
        self._classes.update({id(one): one for one in classes})

    def search(self, own: Collection[str], also: Iterable[object] = ()) -> "Search":
        """`also` has modules and classes that are about to be replaced."""
        ids = {id(namespace_of(one) if issubclass(type(one), ModuleType) else one) for one in also}
        return Search(own, ids | set(self._classes))


def classes_of(modules: Collection[str]) -> list[type]:
    """Also those that are nested, or that a function has made."""
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop())
        news = [one for one in subclasses if id(one) not in found]
        found |= {id(one): one for one in news}
        waiting += news
    return [one for one in found.values() if _module_of(one) in modules]


def _module_of(kind: type) -> str:
    name = type.__dict__["__dict__"].__get__(kind).get("__module__")
    return name if isinstance(name, str) else ""


def _leads_everywhere(value: Any) -> bool:
    """A generator's frame has no caller."""
    return issubclass(type(value), ModuleType) or (type(value) is FrameType and value.f_back is not None)


class Search:
    """Follows references as the garbage collector does, and so runs none of the user's code."""

    def __init__(self, own: Collection[str], old: set[int]) -> None:
        self._old = old
        self._clean: dict[int, object] = {}
        # Through a module, or a library's registry such as that of pytrees, all values lead to all others.
        for name, module in list(sys.modules.items()):
            names = namespace_of(module)
            self._clean[id(names)] = names
            if name not in own and module is not sys.modules["__main__"]:
                self._clean |= {id(value): value for value in list(names.values())}

    def holds_old_code(self, value: object) -> bool | None:
        """None if it is too large to tell."""
        seen, waiting = {id(value): value}, [value]
        while waiting:
            if self._is_old(one := waiting.pop()):
                return True
            if id(one) not in self._clean and not _leads_everywhere(one):
                news = {id(part): part for part in filter(gc.is_tracked, gc.get_referents(one))}
                waiting += [part for key, part in news.items() if key not in seen]
                seen |= news
            if len(seen) > _MOST_OBJECTS:
                return None
        self._clean |= seen
        return False

    def _is_old(self, value: Any) -> bool:
        if type(value) is FunctionType:
            return self._is_old_namespace(value.__globals__)
        if issubclass(type(value), ModuleType):
            return self._is_old_namespace(namespace_of(value))
        return id(value) in self._old

    def _is_old_namespace(self, names: Mapping[str, Any]) -> bool:
        return id(names) in self._old or _MARK in names
