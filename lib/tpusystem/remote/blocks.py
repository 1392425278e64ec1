"""Takes the blocks of an upload into storage. Each appears whole or not at all, so a cut loses little."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from tpusystem.model import large_files
from tpusystem.remote.frames import FrameKind, Refusal, Stream
from tpusystem.remote.requests import Request


def store(stream: Stream, request: Request, _: Path) -> None:
    """The client names its blocks, is told which are missing, and sends those in that order."""
    assert request.runs_folder
    folder = Path(request.runs_folder, large_files.FOLDER)
    with suppress(FileExistsError):
        folder.mkdir()
        # Other systems' images have other users. A bucket's mount allows them already, and refuses this.
        with suppress(PermissionError):
            folder.chmod(0o777)
    stream.send_message(accepted=True)
    paths = {
        digest: large_files.block_path(request.runs_folder, digest)
        for digest in stream.receive_message()["blocks"]
    }
    present = {path.name for path in folder.iterdir()}
    missing = [digest for digest, path in paths.items() if path.name not in present]
    stream.send_message(missing=missing)
    for digest in missing:
        _receive(stream, paths[digest])
        stream.send_message(stored=digest)
    stream.receive()


def _receive(stream: Stream, path: Path) -> None:
    unfinished, digest = path.with_suffix(f".{os.urandom(4).hex()}"), hashlib.sha256()
    try:
        with unfinished.open("wb") as file:
            while (frame := stream.receive())[0] is FrameKind.DATA:
                digest.update(frame[1])
                file.write(frame[1])
        if digest.hexdigest() != path.name:
            raise Refusal("was sent a block that had changed on its way")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
