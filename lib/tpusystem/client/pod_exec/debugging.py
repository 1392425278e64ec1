"""Attaches to a run's own processes: to the input of process 0, or to a debugger."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

from tpusystem.api.run import RunPhase, Stdin, TPURun
from tpusystem.client.errors import ClusterError, Conflict, NotFound, PodIsGone, Unreachable
from tpusystem.client.pod_exec.fan_out import Track, on_each
from tpusystem.client.pod_exec.own_terminal import raw_terminal, require_terminal_support, window
from tpusystem.client.pod_exec.relay import Input, Relay, Write
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.client.systems.workers import Selection
from tpusystem.remote.frames import PING_SECONDS, SILENCE_SECONDS, WINDOW, FrameKind
from tpusystem.remote.requests import Action

_PAUSE_SECONDS = 0.25

Latest = Callable[[], Target]
"""Reads the run again, and returns its present target."""


def attach(latest: Latest, source: Input, write: Write, is_own_terminal: bool = False) -> None:
    """Stays attached until the run ends. A terminal reconnects after a restart or a lost connection."""
    if is_own_terminal:
        require_terminal_support("Attaching to a run that has a terminal", "pipe its input in")
    lost_at = -math.inf
    while not (run := _run_of(target := latest())).status.finished:
        if run.status.phase is RunPhase.RUNNING:
            try:
                channel = target.open(
                    target.workers_of_the_run(None)[0], Action.CONSOLE, attempt=run.status.attempt
                )
            except ClusterError as error:
                # Until it times out, the pod counts our own lost connection as an attached client.
                may_be_our_own = time.monotonic() < lost_at + SILENCE_SECONDS + PING_SECONDS
                if isinstance(error, Unreachable):
                    lost_at = time.monotonic()
                elif not (isinstance(error, NotFound) or may_be_our_own):
                    raise
                time.sleep(_PAUSE_SECONDS)
                continue
            relay = Relay(channel, source, write, sends_window=is_own_terminal)
            with (
                suppress(Unreachable),
                channel,
                raw_terminal(is_shared=True) if is_own_terminal else nullcontext(),
            ):
                channel.send(FrameKind.WINDOW, WINDOW.pack(*window()))
                relay.run()
                if run.spec.stdin is Stdin.PIPE:
                    return
            if run.spec.stdin is Stdin.PIPE:
                raise Unreachable(f"The connection to the input of {run.metadata.name} was lost.")
            lost_at = time.monotonic()
        time.sleep(_PAUSE_SECONDS)


def debug(
    latest: Latest, worker: str | int | None, source: Input, write: Write, notify: Callable[[str], None]
) -> bool:
    """Waits for a pause, and stays attached until the program goes on. Returns False if input ended."""
    has_notified = False
    while not (run := _run_of(target := latest())).status.finished:
        if found := _paused_worker(target, worker):
            try:
                channel = target.open(found, Action.DEBUG)
            except PodIsGone:
                raise
            except NotFound:
                pass  # The status may be a second out of date.
            else:
                notify(f"Attached to worker {found.name}. `c` goes on, and Ctrl-D leaves it paused.")
                relay = Relay(channel, source, write)
                with channel:
                    relay.run()
                return not relay.input_has_ended
        if not has_notified:
            has_notified = True
            whom = run.metadata.name if worker is None else f"worker {worker}"
            notify(f"Waiting for {whom} to pause, as it does at breakpoint(). Ctrl-C stops waiting.")
        time.sleep(_PAUSE_SECONDS)
    raise Conflict(f"TPURun {run.metadata.name} has ended. {run.status.message or ''}".rstrip())


def resume(target: Target) -> list[str]:
    """Lets every paused worker go on, and returns their names."""
    workers = target.live_workers(Selection(None)) if _run_of(target).status.paused else []

    def resume_one(index: int, track: Track) -> bool:
        with suppress(NotFound), target.open(workers[index], Action.DEBUG) as channel:
            track(channel)
            Relay(channel, b"continue\n", lambda *_: None).run()
            return True
        return False

    resumed = on_each(len(workers), resume_one, target.server.most_streams)
    return [worker.name for worker, was_paused in zip(workers, resumed, strict=True) if was_paused]


def _paused_worker(target: Target, name: str | int | None) -> WorkerPod | None:
    status = _run_of(target).status
    if not status.paused:
        return None
    if name is not None:
        return target.live_worker(name)
    pods = [worker.pod for worker in status.paused]
    pod = status.output_pod if status.output_pod in pods else pods[0]
    return next((WorkerPod(worker, own) for worker, own in target.pods.items() if own == pod), None)


def _run_of(target: Target) -> TPURun:
    assert target.run
    return target.run
