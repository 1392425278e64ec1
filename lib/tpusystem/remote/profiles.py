"""Asks the program's JAX process for a trace. The agent's `profiling` is the other end."""

import json
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tpusystem.remote.frames import CHUNK_BYTES, FrameKind, Refusal, Stream, read_message
from tpusystem.remote.places import ASK_FOR_PLACE, ask_agent, connections_for
from tpusystem.remote.requests import Action, Request

_ANSWER_SECONDS = 15
_UNKNOWN_JAX = "UnknownJAX"
"""The reason of the warning that names what the run goes without."""
_ENDED = "ended before its trace was complete"


@dataclass(frozen=True)
class TraceableProcess:
    socket: socket.socket
    answers: BinaryIO
    greeting: dict[str, Any]

    def send_trace(self, stream: Stream, seconds: float) -> None:
        self.socket.settimeout(None)
        try:
            self.socket.sendall(json.dumps({"seconds": seconds}).encode() + b"\n")
            line = self.answers.readline()
        except ConnectionError:
            line = b""
        if not line:
            raise Refusal(_ENDED)
        stream.send_message(**(outcome := read_message(line)))
        left = outcome["size"]
        while left and (chunk := self.answers.read(min(left, CHUNK_BYTES))):
            stream.send(FrameKind.DATA, chunk)
            left -= len(chunk)
        if left:
            raise Refusal(_ENDED)
        stream.send(FrameKind.END)


def main_process(request: Request, work: Path) -> TraceableProcess:
    """The one that has joined the other hosts, or else the oldest. A data loader may use JAX too."""
    agent, latest = ask_agent(work, ASK_FOR_PLACE)
    agent.close()
    if latest.get("uid") != request.uid or not latest["is_running"]:
        raise Refusal(f"is not running {request.run} now", is_missing=True)
    processes = _processes(latest)
    found = min(
        processes, key=lambda one: (not one.greeting["has_joined"], one.greeting["started_at"]), default=None
    )
    if not found:
        if "`kubectl tpu profile`" in (warning := latest["notices"].get(_UNKNOWN_JAX, "")):
            raise Refusal(warning)
        raise Refusal("has no process that has started JAX's backend yet", is_missing=True)
    return found


def _processes(latest: dict[str, Any]) -> Iterator[TraceableProcess]:
    for process in connections_for(Action.PROFILE, latest):
        process.settimeout(_ANSWER_SECONDS)
        try:
            answers = process.makefile("rb")
            if line := answers.readline():
                yield TraceableProcess(process, answers, json.loads(line))
        except TimeoutError:
            raise Refusal(
                f"has a process that has not answered for {_ANSWER_SECONDS} s: it is stopped, or holds "
                "Python's lock in native code. `kubectl tpu stacks` shows where"
            ) from None
        except OSError:
            process.close()  # It has exited.
