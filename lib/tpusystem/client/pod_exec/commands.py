"""`exec` and `shell`."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tpusystem.client.errors import AgentTooOld, ClusterError, Forbidden
from tpusystem.client.pod_exec.fan_out import Track, on_each
from tpusystem.client.pod_exec.own_terminal import raw_terminal, require_terminal_support, window
from tpusystem.client.pod_exec.relay import Input, Relay, Write, to_own_output
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.model.errors import InvalidSpec
from tpusystem.remote.requests import Action

LONGEST_OUTPUT = 4 << 20
"""The limit for each stream of each worker, when several workers' results are compared."""
LONGEST_COMMAND = 32 << 10


@dataclass(frozen=True)
class ExecResult:
    workers: tuple[str, ...]
    """The workers that gave exactly this result."""
    exit_code: int | None
    """It is None if the workers could not be reached, or the command could not be started."""
    stdout: bytes = b""
    stderr: bytes = b""
    error: str | None = None
    """Why there is no exit code, or why the output is incomplete."""


def stream(target: Target, worker: WorkerPod, command: Sequence[str], source: Input, write: Write) -> int:
    with target.open(worker, Action.EXEC, command=_checked(command)) as channel:
        return Relay(channel, source, write).run() or 0


def shell(target: Target, worker: WorkerPod, command: Sequence[str] = ()) -> int:
    """Runs a shell on this process's terminal. Without a terminal, it reads standard input as a script."""
    words = _checked(command) if command else ()
    if not (os.isatty(0) and os.isatty(1)):
        with target.open(worker, Action.EXEC, command=words) as channel:
            return Relay(channel, 0, to_own_output).run() or 0
    require_terminal_support("An interactive shell", "run single commands with `kubectl tpu exec`")
    terminal = {"terminal": os.environ.get("TERM", "xterm"), "window": window()}
    with target.open(worker, Action.EXEC, command=words, **terminal) as channel, raw_terminal():
        return Relay(channel, 0, to_own_output, sends_window=True).run() or 0


def gather(
    target: Target, workers: Sequence[WorkerPod], command: Sequence[str], source: bytes
) -> list[ExecResult]:
    """Runs the command on all workers, and groups equal results in the order of their first workers."""
    words, lock = _checked(command), threading.Lock()
    groups: dict[ExecResult, list[int]] = {}

    def execute(index: int, track: Track) -> None:
        output, code, error = [bytearray(), bytearray()], None, None

        def write(data: bytes, is_error: bool) -> None:
            output[is_error] += data[: LONGEST_OUTPUT + 1 - len(output[is_error])]

        try:
            with target.open(workers[index], Action.EXEC, command=words) as channel:
                track(channel)
                code = Relay(channel, source, write).run()
        except (Forbidden, AgentTooOld):
            raise
        except ClusterError as failure:
            error = str(failure)
        if max(map(len, output)) > LONGEST_OUTPUT:
            error = f"The output is cut at {LONGEST_OUTPUT >> 20} MiB. One worker's alone has no limit."
        stdout, stderr = (bytes(data[:LONGEST_OUTPUT]) for data in output)
        with lock:
            groups.setdefault(ExecResult((), code, stdout, stderr, error), []).append(index)

    on_each(len(workers), execute, target.server.most_streams)
    return [
        replace(outcome, workers=tuple(workers[index].name for index in sorted(indexes)))
        for outcome, indexes in sorted(groups.items(), key=lambda group: min(group[1]))
    ]


def _checked(command: Sequence[str]) -> tuple[str, ...]:
    if not command or any("\0" in word for word in command):
        raise InvalidSpec("A command needs a program, and cannot hold a NUL character.")
    if sum(len(ascii(word)) for word in command) > LONGEST_COMMAND:
        raise InvalidSpec(f"The command is over {LONGEST_COMMAND >> 10} KiB. Pipe it to a shell, with -i.")
    return tuple(command)
