"""The user's cache folder. What is kept there may be lost, so a failure to read or write it is no error."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpusystem import platforms
from tpusystem.model.archive import digest_of


def cache_folder() -> Path:
    of_windows = os.environ.get("LOCALAPPDATA") if platforms.WINDOWS else None
    return Path(os.environ.get("XDG_CACHE_HOME") or of_windows or Path.home() / ".cache", "tpusystem")


class PathRecords:
    """Stores a JSON object for a path on this machine, such as an uploaded folder."""

    def __init__(self, subject: str) -> None:
        self._folder = cache_folder() / subject

    def has(self, path: Path) -> bool:
        return os.path.exists(self._file(path))  # noqa: PTH110 - a Path raises if it may not look

    def read(self, path: Path) -> dict[str, Any]:
        with suppress(OSError, TypeError, ValueError):
            return dict(json.loads(self._file(path).read_bytes()))
        return {}

    def write(self, path: Path, record: Mapping[str, Any]) -> None:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            # Two clients may write one record at once.
            unfinished = self._file(path).with_suffix(f".{os.urandom(8).hex()}")
            unfinished.write_text(json.dumps(record))
            unfinished.replace(self._file(path))

    def keep_newest(self, count: int) -> None:
        with suppress(OSError):
            for file in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-count]:
                file.unlink()

    def _file(self, path: Path) -> Path:
        return self._folder / f"{digest_of(os.fsencode(path))[:32]}.json"
