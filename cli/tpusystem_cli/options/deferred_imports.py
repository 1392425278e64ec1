"""Lets a library be imported without some of what it imports, until it uses that."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    def __init__(self, name: str, group: tuple[str, ...]) -> None:
        super().__init__(name)
        self._group = group

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            # This is `from MODULE import NAME`, so only a call shows that it is used.
            return lambda *arguments, **keywords: getattr(self, name)(*arguments, **keywords)
        for module in self._group:
            importlib.import_module(module)
        return getattr(sys.modules[self.__name__], name)


@contextmanager
def deferring(*modules: str) -> Iterator[None]:
    """Name each package as well as its modules. Of a `from` import in the block, only functions and classes
    that are called will work."""
    is_too_late = any(name in sys.modules for name in modules)
    stand_ins = {} if is_too_late else {name: _Deferred(name, modules) for name in modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
