"""Imports anew the modules that an edit affects, either all of them or none.

They are forgotten and then imported as the cells imported them. So order, circles and names that an edit has
removed all come out as in a new interpreter, which `importlib.reload` does not give.
"""

import ast
import importlib
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from tpusystem.model.errors import listed
from tpusystem_agent.injected.imports.observing.namespaces import namespace_of
from tpusystem_agent.session.interpreter import functions
from tpusystem_agent.session.interpreter.sync.cell_names import CellNames
from tpusystem_agent.session.interpreter.sync.data_reads import DataReads
from tpusystem_agent.session.interpreter.sync.imports import ImportLog, with_parents
from tpusystem_agent.session.interpreter.sync.old_code import OldCode, Search, classes_of
from tpusystem_agent.session.interpreter.sync.own_modules import OwnModules

_MOST_NAMED = 40
# These keep no reference to the functions that they were made from.
_AHEAD_OF_TIME = (jax.stages.Traced, jax.stages.Lowered, jax.stages.Compiled)


class Reloader:
    def __init__(self, folder: Path, names: dict[str, Any]) -> None:
        self._folder = folder
        self._names = names
        self._cells = CellNames(names)
        self._old_code = OldCode()
        self._log = ImportLog()
        self._reads = DataReads(folder)
        sys.meta_path[:0] = self._log, self._reads

    def note_cell(self, cell: ast.Module) -> None:
        self._reads.pause()
        self._cells.note_cell(cell)

    def reload(self, changed: Collection[Path]) -> None:
        self._reads.pause()
        own = OwnModules(self._folder)
        old = {name: sys.modules[name] for name in self._affected(own, changed)}
        classes, origins = classes_of(old) if old else [], self._cells.origins_in(old)
        # One that was loaded by its path has no name to be imported by.
        by_path = [
            one for one in self._names.values() if own.within(namespace_of(one).get("__file__")) in changed
        ]
        if not (old or by_path):
            return
        self._import_anew(old, self._wanted(own, old, [origin.module for origin in origins.values()]), own)
        self._old_code.add([*old.values(), *by_path], classes)
        orphans = list(self._cells.renew(origins, old))
        # A jitted function would go on running what it traced from the old code.
        jax.clear_caches()
        search = self._old_code.search(OwnModules(self._folder).names)
        functions.forget_classes(lambda kind: search.holds_old_code(kind) is not False)
        if reloaded := sorted(old.keys() & sys.modules.keys()):
            print(f"Reloaded {listed(reloaded, 'and')}.")
        if binary := sorted(name for name in old if own.files.get(name, Path()).suffix == ".so"):
            _warn(f"Python cannot load {listed(binary, 'or')} again. Restart the session for its new code.")
        self._name_old_values(search, orphans)

    def _affected(self, own: OwnModules, changed: Collection[Path]) -> set[str]:
        """Besides importers, those that were handed old code, as a registry is by a decorator."""
        affected, news = set[str](), own.edited_by(changed) | (self._reads.readers_of(changed) & own.names)
        while news and (affected := own.with_importers(affected | news, self._log.importers)):
            search = self._old_code.search(
                own.names, [*map(sys.modules.get, affected), *classes_of(affected)]
            )
            news = {name for name in own.names - affected if search.holds_old_code(_contents(name))}
        return affected

    def _wanted(self, own: OwnModules, old: Collection[str], named: Iterable[str]) -> list[str]:
        """One that only another module imported is left to that, which may no longer want it."""
        importers = self._log.importers
        roots = {name for name in old if own.names.isdisjoint(importers.get(name, ()))}
        in_order = [
            *(name for name in importers if name in roots),
            *self._cells.modules,
            *sorted(roots),
            *named,
        ]
        return [name for name in dict.fromkeys(in_order) if name in old]

    def _import_anew(self, old: Mapping[str, object], wanted: Iterable[str], own: OwnModules) -> None:
        importers = dict(self._log.importers)
        try:
            _forget(old)
            for name in wanted:
                _import_unless_deleted(name)
        except BaseException:
            _forget((OwnModules(self._folder).names - own.names) | old.keys())
            _restore(old)
            self._log.importers = importers
            _warn("Nothing was reloaded, and the session has its old code. Mend this error, and sync again.")
            raise
        finally:
            self._reads.pause()

    def _name_old_values(self, search: Search, orphans: Collection[str]) -> None:
        verdicts = {
            name: name in orphans or issubclass(type(value), _AHEAD_OF_TIME) or search.holds_old_code(value)
            for name, value in list(self._names.items())
            if name not in ("_", "__builtins__", "get_ipython")
        }
        if old := [name for name, verdict in verdicts.items() if verdict]:
            _warn(f"These still hold old code: {listed(old, 'and', _MOST_NAMED)}. Make them again.")
        if large := [name for name, verdict in verdicts.items() if verdict is None]:
            _warn(f"These are too large to search for old code: {listed(large, 'and', _MOST_NAMED)}.")


def _contents(name: str) -> list[object]:
    """Without a package's submodules, which are replaced in it."""
    return [
        value
        for attribute, value in namespace_of(sys.modules[name]).items()
        if value is not sys.modules.get(f"{name}.{attribute}") and not attribute.startswith("__")
    ]


def _forget(modules: Iterable[str]) -> None:
    """A package that is forgotten too stays as it is, for old code and in case it is restored."""
    gone = {name: sys.modules.pop(name) for name in modules if name in sys.modules}
    for name, module in gone.items():
        parent, _, attribute = name.rpartition(".")
        if (names := namespace_of(sys.modules.get(parent))).get(attribute) is module:
            del names[attribute]


def _restore(modules: Mapping[str, Any]) -> None:
    for name, module in modules.items():
        parent, _, attribute = name.rpartition(".")
        namespace_of(sys.modules.get(parent)).setdefault(attribute, module)
    sys.modules.update(modules)


def _import_unless_deleted(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in with_parents(name):
            raise


def _warn(message: str) -> None:
    print(f"tpusystem: {message}", file=sys.stderr)
