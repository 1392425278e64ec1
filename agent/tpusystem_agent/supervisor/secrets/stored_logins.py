"""Clears the copies of a run's secrets that its program left where the next run's would find them.

A login, as to Hugging Face or Weights & Biases, stores its token in a hidden file of the home folder, and the
next person's program would use it unasked. A key is often saved as a file of its own, there or in /tmp. Such
files are undone. Any other may be a result, so it stays, and only the secret in it is overwritten.
"""

import logging
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tpusystem.model import wire
from tpusystem.remote.run_files import real
from tpusystem_agent.supervisor.disk import own_folders
from tpusystem_agent.supervisor.secrets.mask import SHORTEST, spellings

log = logging.getLogger(__name__)

# These folders may also hold a data set. Logins and settings are small, and near the top.
_LARGEST_BYTES = 1 << 20
_MOST_ENTRIES = 20_000
_MOST_READ_BYTES = 256 << 20
_DEPTH = 6
_DEPTH_IN_A_SHARED_TMP = 2
_LARGEST_REMEMBERED_BYTES = 1 << 16
_MOST_REMEMBERED_BYTES = 8 << 20
_TOKEN = re.compile(rb"(?!/)(?:(?=.*[0-9A-Z]).{12,}|.{32,})", re.DOTALL)


@dataclass(frozen=True)
class _Copy:
    """A file that holds a secret."""

    path: Path
    is_a_login: bool
    cleared: bytes | None
    """What it should hold instead. None if it should go."""


class StoredLogins:
    def __init__(self, values: Iterable[str], run_variables: Mapping[str, str], working_folder: Path) -> None:
        """Make it before the program starts: it notes the files that are there already."""
        self._working_folder = real(working_folder)
        long_enough = (value.strip() for value in values if len(value.strip()) >= SHORTEST)
        spelled = {os.fsencode(text) for value in long_enough for text in spellings(value)}
        self._values = sorted(spelled, key=len, reverse=True)
        self._folders: list[_Folder] = []
        if self._values:
            # Path.home raises for a user with no home.
            homes = self._places(run_variables.get("HOME"), os.path.expanduser("~"))  # noqa: PTH111
            temporary = self._places(run_variables.get("TMPDIR"), os.environ.get("TMPDIR") or "/tmp")
            # The homes come first: one may be below /tmp, where a login would not be known as one.
            self._folders += (_Folder(top, is_home=True) for top in homes)
            self._folders += (_Folder(top, is_home=False) for top in temporary)

    def add_home(self, home: str) -> None:
        """Adds a setup's own home. What a run saves there moves to the pod's home later."""
        if self._values:
            self._folders.append(_Folder(real(Path(home)), is_home=True, is_the_agents=True))

    def found(self) -> list[Path]:
        """The files that `remove` would change."""
        return [
            copy.path
            for folder in self._folders
            for copy in folder.copies(self._values)
            if copy.is_a_login or folder.is_own(copy.path)
        ]

    def remove(self, outputs: Iterable[Path] = ()) -> None:
        """Only logins are cleared in `outputs`, and in a working folder below the home or /tmp."""
        results = [real(self._working_folder / path) for path in outputs]
        for folder in self._folders:
            spared = (
                [*results, self._working_folder] if folder.top in self._working_folder.parents else results
            )
            for copy in folder.copies(self._values):
                is_a_result = any(map(copy.path.is_relative_to, spared))
                if copy.is_a_login or (folder.is_own(copy.path) and not is_a_result):
                    _clear(copy)
                else:
                    log.warning(
                        "Left a secret in a file below %s that is a result or may be shared.", folder.top
                    )

    def _places(self, the_runs: str | None, the_pods: str) -> list[Path]:
        """A run that names a folder of its own can still write to the pod's."""
        own = [real(self._working_folder / the_runs)] if the_runs else []
        # In the agent's work folder it is among the run's results, where no later run looks for a login.
        outside = [path for path in own if not path.is_relative_to(real(Path(wire.WORK)))]
        return list(dict.fromkeys([*outside, real(Path(the_pods))]))


class _Folder:
    def __init__(self, top: Path, is_home: bool, is_the_agents: bool = False) -> None:
        self.top, self._is_home, self._is_the_agents = top, is_home, is_the_agents
        entries = self._entries()
        self._knows_all = len(entries) < _MOST_ENTRIES
        self._versions = {path: _version(status) for path, status in entries}
        self._contents: dict[Path, bytes] = {}
        room = _MOST_REMEMBERED_BYTES
        for path, status in entries:
            fits = status.st_size <= min(room, _LARGEST_REMEMBERED_BYTES)
            if fits and stat.S_ISREG(status.st_mode) and self._is_hidden(path):
                with suppress(OSError):
                    self._contents[path] = path.read_bytes()
                    room -= status.st_size

    def is_own(self, path: Path) -> bool:
        return self._is_the_agents or own_folders.is_own(path)

    def copies(self, values: list[bytes]) -> Iterator[_Copy]:
        """Looks only in the files that have changed."""
        room = _MOST_READ_BYTES
        for path, status in self._entries():
            has_changed = stat.S_ISREG(status.st_mode) and _version(status) != self._versions.get(path)
            if not has_changed or status.st_size > min(room, _LARGEST_BYTES):
                continue
            room -= status.st_size
            try:
                content = path.read_bytes()
            except OSError as error:
                log.warning("Could not look for the run's secrets in %s: %s", path, error.strerror)
                continue
            # People also keep names as secrets. Overwriting one would spoil a data set that mentions it.
            is_a_login = self._is_hidden(path) or content.strip() in values
            if found := [one for one in values if one in content and (is_a_login or _TOKEN.fullmatch(one))]:
                yield self._copy(path, content, found)

    def _copy(self, path: Path, content: bytes, values: list[bytes]) -> _Copy:
        if path in self._contents:
            return _Copy(path, True, self._contents[path])
        is_new = self._knows_all and path not in self._versions
        if content.strip() in values or (is_new and self._is_hidden(path)):
            return _Copy(path, True, None)
        # Every line and every offset stays, so the file still parses.
        for value in values:
            content = content.replace(value, b"*" * len(value))
        return _Copy(path, self._is_hidden(path), content)

    def _is_hidden(self, path: Path) -> bool:
        return self._is_home and path.parts[len(self.top.parts)].startswith(".")

    def _entries(self) -> list[tuple[Path, os.stat_result]]:
        depth = _DEPTH if self._is_home or self.is_own(self.top) else _DEPTH_IN_A_SHARED_TMP
        left_out = {*own_folders.shared_mount_points(), real(Path(wire.WORK))}
        return list(islice(_walk(self.top, depth, left_out), _MOST_ENTRIES))


def _version(status: os.stat_result) -> tuple[int, int, int]:
    """The files' clock ticks only every few milliseconds."""
    return status.st_ctime_ns, status.st_size, status.st_ino


def _walk(top: Path, depth: int, left_out: set[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields the nearest entries first, and follows no link."""
    pending = deque([(top, depth)])
    while pending:
        folder, left = pending.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (path := folder / entry.name) not in left_out:
                    with suppress(FileNotFoundError):
                        yield path, entry.stat(follow_symlinks=False)
                    if left > 1 and entry.is_dir(follow_symlinks=False):
                        pending.append((path, left - 1))


def _clear(copy: _Copy) -> None:
    try:
        status = copy.path.stat()
        # Another name of the same file may be an output.
        in_place = status.st_nlink == 1 and os.access(copy.path, os.W_OK)
        if copy.cleared is None or not in_place:
            copy.path.unlink()
        if copy.cleared is not None:
            copy.path.touch(stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
            copy.path.write_bytes(copy.cleared)
            if not in_place:
                copy.path.chmod(stat.S_IMODE(status.st_mode))
    except OSError as error:
        log.warning("Could not clear %s of the run's secrets: %s", copy.path, error.strerror)
