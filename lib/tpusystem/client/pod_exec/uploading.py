"""`cp` to the workers."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tpusystem.client.pod_exec.copying import (
    AT_ONCE,
    CombinedProgress,
    local_errors,
    open_files,
    warn,
    workers_of,
)
from tpusystem.client.pod_exec.fan_out import Track, on_each
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem.remote import transfer
from tpusystem.remote.requests import Action


def upload(
    target: Target,
    local: str | os.PathLike[str],
    path: str,
    chosen: Selection,
    progress: transfer.Progress | None,
) -> str:
    """Returns the path of the copy on the workers."""
    source, combined = Path(local), CombinedProgress(progress)
    with local_errors("read"):
        source.stat()
    if not (source.is_file() or source.is_dir()):
        raise InvalidSpec(f"{source} cannot be copied: it is neither a file nor a folder.")
    workers = workers_of(target, chosen)
    # Without pods, the files go to the one shared volume, so they are sent only once.
    workers = workers if target.pods else workers[:1]
    name = "" if os.path.basename(local) in (".", "..") else source.name  # noqa: PTH119 - a Path drops a last `.`

    def send(index: int, track: Track) -> str:
        with (
            ThreadPoolExecutor(1) as thread,
            open_files(target, workers[index], Action.UPLOAD, path=path, name=name) as channel,
        ):
            track(channel)
            # A refusal, as for a full disk, must not wait for the rest to be sent.
            answer = thread.submit(channel.receive_message)
            answer.add_done_callback(lambda _: channel.close())
            with local_errors("read"), suppress(EOFError):
                transfer.send(channel, source, combined.of(index), warn)
            for warning in answer.result().get("warnings", ()):
                warn(str(warning))
            return str(answer.result()["written"])

    return on_each(len(workers), send, AT_ONCE)[0]
