"""Chooses the name of a worker's file on macOS or Windows, which cannot hold every name that Linux can."""

import os
import re
import unicodedata
from contextlib import suppress
from itertools import chain, count
from pathlib import Path, PurePosixPath

from tpusystem import platforms

_NOT_UTF8 = "[\udc80-\udcff]"
_DEVICES = r"(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|\Z)"
# The last alternative is the first letter of a device's name, such as `aux.py`.
_NOT_ON_WINDOWS = rf'{_NOT_UTF8}|[\x00-\x1f<>:"\\|?*]|[. ]\Z|\A(?={_DEVICES}).'


def escaped(name: str) -> str:
    """Writes each character that this machine does not allow in a file's name as in a URL."""
    if name in (".", "..") or not (platforms.WINDOWS or platforms.MACOS):
        return name
    forbidden = _NOT_ON_WINDOWS if platforms.WINDOWS else _NOT_UTF8
    return re.sub(forbidden, lambda found: f"%{ord(found[0]) & 0xFF:02X}", name, flags=re.IGNORECASE)


class LocalNames:
    """Gives each path under one folder a local path that no other has, even if case is ignored."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._chosen: dict[PurePosixPath, PurePosixPath] = {}
        self._taken: set[str] = set()
        self._on_disk: dict[PurePosixPath, dict[str, str]] = {}

    def of(self, name: str) -> str:
        path = PurePosixPath(name)
        # The receiver refuses a path that leads out of the copy.
        if not (platforms.WINDOWS or platforms.MACOS) or path.is_absolute() or ".." in path.parts:
            return name
        local = PurePosixPath()
        for step in (*reversed(path.parents), path)[1:]:
            if step not in self._chosen:
                self._chosen[step] = self._unused(local, escaped(step.name))
                self._taken.add(_folded(str(self._chosen[step])))
            local = self._chosen[step]
        return str(local)

    def _unused(self, folder: PurePosixPath, name: str) -> PurePosixPath:
        """A file from before the download is replaced only by one whose name has the same case."""
        wanted, present = PurePosixPath(name), self._names_on_disk(folder)
        others = (f"{wanted.stem}~{number}{wanted.suffix}" for number in count(2))
        return next(
            folder / one
            for one in chain([name], others)
            if _folded(str(folder / one)) not in self._taken
            and present.get(_folded(one)) in (None, _composed(one))
        )

    def _names_on_disk(self, folder: PurePosixPath) -> dict[str, str]:
        if folder not in self._on_disk:
            self._on_disk[folder] = {}
            with suppress(OSError):
                names = os.listdir(self._top / folder)  # noqa: PTH208 - only the names are needed
                self._on_disk[folder] = {_folded(name): _composed(name) for name in names}
        return self._on_disk[folder]


def _composed(name: str) -> str:
    """macOS takes a letter with an accent, and the letter followed by the accent, for the same."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _composed(name).upper().casefold()
