"""Remembers which of a run's files a client has received whole. Until then the pod must hold them."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tpusystem.model.run_folders import RunFolder
from tpusystem.remote.run_files import FileSource, RunFiles, real

File = tuple[Path, os.stat_result]


def held_files(work: Path, folder: RunFolder) -> dict[Path, os.stat_result]:
    """The output folder on the pod's disk, and whatever else is to be downloaded."""
    sources = [
        FileSource(real(folder.output)),
        *(source for _, source in RunFiles(work, [folder]).downloads()),
    ]
    return {path: status for source in sources for path, status in source.files()}


def note(folder: RunFolder, files: Iterable[File]) -> None:
    with folder.fetched.open("a") as receipts:
        receipts.writelines(f"{_receipt(file)}\n" for file in files)


def unfetched(folder: RunFolder, files: Iterable[File]) -> list[File]:
    receipts: set[str] = set()
    with suppress(FileNotFoundError):
        receipts.update(folder.fetched.read_text().splitlines())
    return [file for file in files if _receipt(file) not in receipts]


def size_of(files: Iterable[File]) -> int:
    """An empty file counts as one byte, so that it is held too."""
    return sum(max(status.st_size, 1) for _, status in files)


def _receipt(file: File) -> str:
    """It has the size and the time, so a file that changes later counts as unfetched."""
    path, status = file
    return json.dumps([os.fspath(path), status.st_size, status.st_mtime_ns])
