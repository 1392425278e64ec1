"""Traces some workers of a run at once, into the folders that XProf and TensorBoard read."""

import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from tpusystem.api.run import RunPhase
from tpusystem.client.errors import ClusterError, Conflict
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.copying import local_errors, warn
from tpusystem.client.pod_exec.fan_out import Track, on_each
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.client.systems.workers import Selection, named
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.run_folders import worker_folder
from tpusystem.remote.frames import FrameKind, read_message
from tpusystem.remote.requests import Action

LONGEST_SECONDS = 300


def capture(
    target: Target, seconds: float, local: Path, chosen: Selection | None, progress: Callable[[str], None]
) -> list[Path]:
    """Returns a file for each worker that gave a trace."""
    assert target.run
    workers = _workers(target, seconds, chosen)
    with ExitStack() as stack:
        with local_errors("written"):
            folder = _new_folder(local / "plugins" / "profile", target.run.metadata.name)
        stack.callback(_remove_if_unused, folder)

        def connect(index: int, _: Track) -> Channel:
            return stack.enter_context(target.open(workers[index], Action.PROFILE))

        channels = on_each(len(workers), connect, len(workers))
        progress(f"Tracing {named([worker.name for worker in workers])} for {seconds:g} s.")
        cut_short: dict[str, str] = {}

        def receive(index: int, track: Track) -> Path | ClusterError:
            track(channel := channels[index])
            name = workers[index].name
            try:
                with channel:
                    channel.send_message(seconds=seconds)
                    outcome = channel.receive_message()
                    if outcome["cut_short"]:
                        cut_short[name] = f"{outcome['seconds']:.1f} s, because {outcome['cut_short']}"
                    return _save(channel, folder / f"{worker_folder(name)}.xplane.pb")
            except ClusterError as error:
                return error

        results = on_each(len(workers), receive, len(workers))
    failed = {w.name: one for w, one in zip(workers, results, strict=True) if isinstance(one, ClusterError)}
    if len(failed) == len(workers):
        raise next(iter(failed.values()))
    if failed:
        warn(f"No trace came from {named(list(failed))}. {next(iter(failed.values()))}")
    if cut_short:
        warn(f"The trace of {named(list(cut_short))} ends after {next(iter(cut_short.values()))}.")
    return [one for one in results if isinstance(one, Path)]


def _workers(target: Target, seconds: float, chosen: Selection | None) -> list[WorkerPod]:
    assert target.run
    if not 0 < seconds <= LONGEST_SECONDS:
        raise InvalidSpec(
            f"A trace lasts more than 0 and at most {LONGEST_SECONDS} seconds, not {seconds:g}."
        )
    status = target.run.status
    if status.phase is not RunPhase.RUNNING:
        raise Conflict(f"TPURun {target.run.metadata.name} is not running. {status.message or ''}".rstrip())
    workers = target.live_workers(chosen)
    if len(workers) > (most := target.server.most_streams):
        raise InvalidSpec(
            f"That is {len(workers)} workers, and a profile takes at most {most} on this connection."
        )
    return workers


def _new_folder(parent: Path, run: str) -> Path:
    """The name starts with the time, because XProf lists names in descending order."""
    stem = f"{time.strftime('%Y_%m_%d_%H_%M_%S')}_{run}"
    parent.mkdir(parents=True, exist_ok=True)
    for name in itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2))):
        with suppress(FileExistsError):
            (parent / name).mkdir()
            break
    # Otherwise the next run would send the traces along with the code.
    (parent / name / ".gitignore").write_text("*\n")
    return parent / name


def _remove_if_unused(folder: Path) -> None:
    if not any(folder.glob("*.pb")):
        with suppress(OSError):
            (folder / ".gitignore").unlink()
            folder.rmdir()


def _save(channel: Channel, path: Path) -> Path:
    partial = path.with_suffix(".partial")
    try:
        with local_errors("written"):
            with partial.open("wb") as file:
                while (received := channel.receive())[0] is FrameKind.DATA:
                    file.write(received[1])
            if received[0] is not FrameKind.END:
                read_message(received[1])
            return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
