"""Removes the copies of a run's secrets that its program left where the next run's would find them.

A login, as to Hugging Face or Weights & Biases, stores its token in a hidden file of the home folder, and the
next person's program would use it unasked. A key is often saved as a file of its own, there or in /tmp. Any
other file may be a result, and stays as it is.
"""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tpusystem_agent.run_secrets import SHORTEST

log = logging.getLogger(__name__)

# These folders may also hold a data set. Logins are small, and near the top.
_LARGEST_BYTES = 1 << 20
_MOST_ENTRIES = 20_000
_DEPTH_IN_HOME = 5
_DEPTH_IN_TMP = 2


class StoredLogins:
    def __init__(self, values: Iterable[str]) -> None:
        """Make it before the program starts: it notes the files that are there already."""
        self._values = [os.fsencode(value.strip()) for value in values if len(value.strip()) >= SHORTEST]
        self._home = Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home raises for a user with no home
        self._before = self._change_times()

    def found(self) -> list[Path]:
        """The files that have gained a copy."""
        changed = (
            path for path, changed_at in self._change_times().items() if changed_at != self._before.get(path)
        )
        return list(filter(self._holds_a_copy, changed))

    def remove(self) -> None:
        for path in self.found():
            try:
                self._clean(path)
            except OSError as error:
                log.warning("Could not clear %s of the run's secrets: %s", path, error.strerror)

    def _holds_a_copy(self, path: Path) -> bool:
        try:
            content = path.read_bytes()
        except OSError as error:
            log.warning("Could not look for the run's secrets in %s: %s", path, error.strerror)
            return False
        is_hidden = path.is_relative_to(self._home) and path.relative_to(self._home).parts[0].startswith(".")
        return content.strip() in self._values or (
            is_hidden and any(value in content for value in self._values)
        )

    def _clean(self, path: Path) -> None:
        content = path.read_bytes()
        if content.strip() in self._values or path not in self._before:
            path.unlink()
        else:
            # The image's own lines stay.
            for value in self._values:
                content = content.replace(value, b"\0")
            path.write_bytes(b"".join(line for line in content.splitlines(True) if b"\0" not in line))

    def _change_times(self) -> dict[Path, int]:
        folders = {Path(os.environ.get("TMPDIR") or "/tmp"): _DEPTH_IN_TMP, self._home: _DEPTH_IN_HOME}
        return {
            Path(entry.path): status.st_ctime_ns
            for folder, depth in (folders.items() if self._values else ())
            for entry, status in islice(_entries(folder, depth), _MOST_ENTRIES)
            if entry.is_file(follow_symlinks=False) and status.st_size <= _LARGEST_BYTES
        }


def _entries(top: Path, depth: int) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """The nearest first. It follows no link, and enters no volume that is mounted below `top`."""
    pending = deque([(os.fspath(top), depth)])
    while pending:
        folder, left = pending.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry, entry.stat(follow_symlinks=False)
                if left > 1 and entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry.path):
                    pending.append((entry.path, left - 1))
