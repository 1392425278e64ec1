"""Imports packages ahead of a program, and notes what each module does with the environment meanwhile."""

import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader
from typing import Any, NamedTuple

from tpusystem.model.commands import READ_BY_LIBRARIES
from tpusystem_agent.priming import import_hook


class Imported(NamedTuple):
    module: str


class Read(NamedTuple):
    name: str
    value: str | None


class Written(NamedTuple):
    name: str
    value: str | None
    before: str | None


class Scanned(NamedTuple):
    """Any variable with one of these prefixes may have been read."""

    prefixes: tuple[str, ...]
    values: Mapping[str, str]


Event = Imported | Read | Written | Scanned


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def changes_between(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    return {name: new.get(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


class Preloader:
    def __init__(self) -> None:
        self.events: dict[str, list[Event]] = defaultdict(list)
        """By the module whose top level was running, in order."""
        self._loading = ""
        self._at_first = dict(os.environ)
        self._variables = dict(os.environ)
        import_hook.listen(self)

    def load(self, module: str, variables: Mapping[str, str | None]) -> None:
        """`variables` are those that the last program had changed just before this import."""
        for name, value in variables.items():
            set_variable(name, value)
        self._variables = dict(os.environ)
        if module:
            self._loading = module.replace(":", ".")
            name, _, item = module.partition(":")
            with self._watching_the_environment():
                imported = importlib.import_module(name)
                if item:
                    getattr(imported, item, None)
            self._loading = ""

    def finish(self) -> None:
        """A program must find the environment as it would be had nothing been imported."""
        for name, value in changes_between(dict(os.environ), self._at_first).items():
            set_variable(name, value)

    def before(self, names: Sequence[str]) -> None:
        """What an import has loaded is known only afterwards."""

    def after(self, names: Sequence[str]) -> bool:
        for name in filter(sys.modules.__contains__, names):
            if name not in self.events and _is_native(name):
                # Nothing shows which variables compiled code reads.
                self.events[name].append(Scanned(READ_BY_LIBRARIES, self._variables))
            self._note(Imported(name))
        return False

    def _note(self, event: Event) -> None:
        frame: Any = sys._getframe()
        # Code that a module has compiled for itself runs as `<module>` too, but with globals of its own.
        while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__")):
            frame = frame.f_back
        if frame:
            self.events[frame.f_globals["__spec__"].name].append(event)
        elif self._loading:
            self.events[self._loading].append(event)

    def _note_write(self, name: str, value: str | None) -> None:
        self._note(Written(name, value, self._variables.get(name)))
        # A copy, because scans that were noted earlier hold the old one.
        self._variables = {key: old for key, old in self._variables.items() if key != name}
        if value is not None:
            self._variables[name] = value

    @contextmanager
    def _watching_the_environment(self) -> Iterator[None]:
        plain: Any = type(os.environ)
        preloader, scanned = self, list[str]()

        class Watched(plain):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                if scanned[-1:] == [name]:
                    scanned.pop()
                elif not _is_asked_by_our_hooks():
                    preloader._note(Read(name, preloader._variables.get(name)))
                return super().__getitem__(name)

            def __setitem__(self, name: str, value: str) -> None:
                super().__setitem__(name, value)
                preloader._note_write(name, value)

            def __delitem__(self, name: str) -> None:
                super().__delitem__(name)
                preloader._note_write(name, None)

            def __iter__(self) -> Iterator[str]:
                names = list(super().__iter__())
                scanned[:] = reversed(names)
                preloader._note(Scanned(("",), preloader._variables))
                return iter(names)

        os.environ.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = plain


def _is_asked_by_our_hooks() -> bool:
    """They ask again whenever it matters."""
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("tpusystem_agent.")


def _is_native(name: str) -> bool:
    # `getattr` would set off the imports of a lazy module.
    loader = getattr(sys.modules[name], "__dict__", {}).get("__loader__")
    return isinstance(loader, ExtensionFileLoader) and name not in sys.stdlib_module_names
