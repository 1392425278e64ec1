"""Removes what a program has left, whatever permissions it gave it."""

import contextlib
import logging
import stat
from pathlib import Path

log = logging.getLogger(__name__)


def remove(path: Path) -> None:
    """Follows no link. What cannot be removed is logged and left."""
    pending, folders, errors = [path], [], []
    # Not recursive: folders can be nested deeper than Python's calls.
    while pending:
        entry = pending.pop()
        try:
            mode = entry.lstat().st_mode
            if not stat.S_ISDIR(mode):
                entry.unlink()
                continue
            if mode & stat.S_IRWXU != stat.S_IRWXU:
                with contextlib.suppress(PermissionError):
                    entry.chmod(stat.S_IRWXU)
            folders.append(entry)
            pending.extend(entry.iterdir())
        except FileNotFoundError:
            pass
        except OSError as error:
            errors.append(error)
    for folder in reversed(folders):
        try:
            folder.rmdir()
        except OSError as error:
            errors.append(error)
    if errors:
        log.warning("Could not remove all of %s: %.300s", path, errors[0])
