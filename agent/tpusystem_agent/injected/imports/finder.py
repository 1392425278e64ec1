"""Our finder on `sys.meta_path`. It hears of each search for a module, and runs code around some imports."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

AROUND_IMPORT: dict[str, Callable[[Any], AbstractContextManager[None]]] = {}
"""By a module's name. Each is given the empty module, whose code then runs inside the context."""


def install(*on_search: Callable[[str], None]) -> None:
    sys.meta_path.insert(0, _Finder(on_search))


class _Finder:
    def __init__(self, on_search: tuple[Callable[[str], None], ...]) -> None:
        self._on_search = on_search

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        for callback in self._on_search:
            callback(name)
        spec = PathFinder.find_spec(name, path) if name in AROUND_IMPORT else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        with AROUND_IMPORT[self.name](module):
            super().exec_module(module)
