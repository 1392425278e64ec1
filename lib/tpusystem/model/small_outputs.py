"""Outputs that are small enough to be kept in their run's status: a zip archive, in base64.

`output` in it is the output folder, and `download-N` the Nth path of the run's `download`.
"""

import base64
import io
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

OUTPUT = "output"
MOST_FILES = 256
MOST_BYTES = 1 << 20


class SmallFile(NamedTuple):
    path: PurePosixPath
    mode: int
    content: bytes


def download_name(index: int) -> str:
    return f"download-{index}"


def pack(files: Iterable[tuple[str, int, bytes]]) -> str:
    """Packs (name, mode, content). No times are stored, so equal files give equal archives."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, mode, content in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()


def unpack(data: str) -> list[SmallFile]:
    """Returns the files in a fixed order. Raises `ValueError`, as a program could have written `data`.

    They stay in memory, because a disk of macOS or Windows would take some of their names for the same.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(data))) as archive:
            entries = archive.infolist()
            if len(entries) > MOST_FILES or sum(entry.file_size for entry in entries) > MOST_BYTES:
                raise ValueError("it is too large")
            return [
                SmallFile(_path_of(entry), entry.external_attr >> 16 & 0o777 | 0o600, archive.read(entry))
                for entry in entries
            ]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(str(error)) from None


def _path_of(entry: zipfile.ZipInfo) -> PurePosixPath:
    """On Windows, `filename` has slashes in place of backslashes."""
    name = entry.orig_filename.partition("\0")[0]
    return PurePosixPath(*(part for part in name.split("/") if part != ".."))
