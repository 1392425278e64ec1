"""Writes the files that the client has edited, and makes the interpreter use them."""

import contextlib
import importlib
import importlib.util
import linecache
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

from tpusystem.model import archive
from tpusystem.model.commands import relative_path
from tpusystem_agent.child import shadowing


def sync(folder: Path, payload: bytes, removed: list[str], names: dict[str, Any]) -> None:
    written, pieces = pickle.loads(payload)
    changed = {folder / relative_path(name) for name in written}
    for path in [*(folder / relative_path(name) for name in removed), *changed]:
        _remove(path)
    archive.unpack(pieces, folder)
    if (source := folder / "src").is_dir() and str(source) not in sys.path:
        sys.path.insert(0, str(source))
    importlib.invalidate_caches()
    linecache.checkcache()
    shadowing.warn_of_ignored([str(folder), str(source)])

    # A module takes its place in `sys.modules` when it has run, and so after those that it imports.
    own = {module: path for module, path in _modules_with_files() if path.is_relative_to(folder)}
    if stale := [module for module, path in own.items() if path in changed]:
        # A jitted function would go on running what it traced from the old code.
        jax.clear_caches()
    for module in stale:
        _reload(module, [names, *map(vars, own)])


def _remove(path: Path) -> None:
    with contextlib.suppress(IsADirectoryError, NotADirectoryError):
        path.unlink(missing_ok=True)
        # Bytecode is taken as current when the size and the second of the change are the same.
        if path.suffix == ".py":
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)


def _modules_with_files() -> list[tuple[ModuleType, Path]]:
    # `getattr` would set off the imports of lazy modules.
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [
        (module, Path(file)) for module in modules if isinstance(file := vars(module).get("__file__"), str)
    ]


def _reload(module: ModuleType, namespaces: list[dict[str, Any]]) -> None:
    """`from module import function` has made a second name for the old function."""
    before = {
        id(value): (name, value)
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    }
    importlib.reload(module)
    for namespace in namespaces:
        for alias, value in list(namespace.items()):
            if id(value) in before and namespace is not vars(module):
                namespace[alias] = vars(module).get(before[id(value)][0], value)
