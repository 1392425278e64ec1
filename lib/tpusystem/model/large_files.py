"""The files of an upload that are too large for ConfigMaps. They lie in storage, as blocks named by content.

The archive holds the list of them, in their place.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model import wire

MAX_BYTES = 64 << 30
BLOCK_BYTES = 16 << 20
LIST = ".tpusystem-large-files.json"
FOLDER = "_uploads"
"""In the runs folder, where no run's name begins with `_`."""


@dataclass(frozen=True)
class LargeFile:
    path: str
    size: int
    executable: bool
    blocks: tuple[str, ...]
    """The SHA-256 of each."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(wire.encode(self)).hexdigest()


def list_of(files: Iterable[LargeFile]) -> bytes:
    return b"\n".join(map(wire.encode, files))


def listed_in(folder: Path) -> list[LargeFile]:
    lines = (folder / LIST).read_bytes().splitlines() if (folder / LIST).is_file() else []
    return [wire.decode(LargeFile, json.loads(line)) for line in lines]


def block_path(runs_folder: str, digest: str) -> Path:
    return Path(runs_folder, FOLDER, bytes.fromhex(digest).hex())
