"""Which files and folders were read or looked for while which modules were being imported."""

import os
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tpusystem_agent.injected.imports.observing import audit, file_events
from tpusystem_agent.session.interpreter.sync.imports import modules_being_imported


class DataReads:
    """It sees what a module's source does not name: a file that is found by a glob, or by a computed name."""

    def __init__(self, folder: Path) -> None:
        self._root = f"{folder.resolve()}/"
        self._readers: dict[str, set[str]] = defaultdict(set)
        self._probers: dict[str, set[str]] = defaultdict(set)
        self._absent: set[str] = set()
        """The paths that did not exist when they were last probed."""
        self._listening: ExitStack | None = None

    def find_spec(self, *_: object) -> None:
        """As a finder that finds nothing, it hears of each import. It listens only from then on."""
        if not self._listening:
            self._listening = ExitStack()
            self._listening.enter_context(file_events.auditing_probes())
            audit.listen(self._note)
            self._listening.callback(audit.stop, self._note)

    def pause(self) -> None:
        """Until the next import, because listening slows all code down."""
        if self._listening:
            self._listening.close()
            self._listening = None

    def readers_of(self, changed: Collection[Path]) -> set[str]:
        paths = [path.resolve() for path in changed]
        # A folder's listing changes with the files that are added to it, or removed from it.
        read = {str(place) for path in paths if path.suffix != ".py" for place in (path, *path.parents)}
        # A folder that was only probed matters when it appears or goes, and not for what is in it.
        probed = {*map(str, paths), *self._absent & {str(place) for path in paths for place in path.parents}}
        found = [
            *(self._readers.get(one, ()) for one in read),
            *(self._probers.get(one, ()) for one in probed),
        ]
        return set().union(*found)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_probe = event == file_events.PROBE
        if not (is_probe or event in file_events.OPENING) or (name := file_events.path_in(arguments)) is None:
            return
        # `audit` passes the event on, so the code that caused it is two frames up.
        frame = sys._getframe(2)
        if file_events.is_incidental(audit.caller(frame)) if is_probe else audit.is_import_system(frame):
            return
        if not (modules := set(modules_being_imported()) - {"__main__"}):
            return
        # A name that no file can have is for the module's own call to refuse.
        if "\0" not in name and f"{(path := os.path.realpath(name))}/".startswith(self._root):
            (self._probers if is_probe else self._readers)[path] |= modules
            if is_probe:
                (self._absent.discard if os.path.exists(path) else self._absent.add)(path)  # noqa: PTH110
