"""Carries frames between a session's client and its hub, which is in the run's own process."""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from tpusystem.remote.frames import PING_SECONDS, FrameKind, Refusal, SocketStream, Stream
from tpusystem.remote.places import ASK_FOR_SESSION, ask_agent, connections_for
from tpusystem.remote.requests import Action, Request

_PATIENCE_SECONDS = 20
_PAUSE_SECONDS = 0.02


def bridge(stream: Stream, request: Request, work: Path) -> None:
    agent, hub = _wait_for_the_hub(request, work)
    stream.send_message(accepted=True)
    threading.Thread(target=_send_output, args=(hub, stream), daemon=True).start()
    threading.Thread(target=_ping, args=(stream,), daemon=True).start()
    with agent, suppress(EOFError):
        while True:
            received = stream.receive()
            with suppress(EOFError):
                hub.send(*received)
    # Another thread may be stuck in a write.
    os._exit(0)


def _wait_for_the_hub(request: Request, work: Path) -> tuple[socket.socket, SocketStream]:
    """Waiting here is quicker than one exec after another, and costs the API server nothing."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ConnectionError):
            agent, answer = ask_agent(work, ASK_FOR_SESSION)
            is_meant = (answer.get("uid"), answer.get("attempt")) == (request.uid, request.attempt)
            if is_meant and (hub := next(connections_for(Action.SESSION, answer), None)):
                return agent, SocketStream(hub)
            agent.close()
        time.sleep(_PAUSE_SECONDS)
    raise Refusal("has no such session", is_missing=True)


def _send_output(hub: Stream, stream: Stream) -> None:
    with suppress(EOFError):
        while True:
            stream.send(*hub.receive())
    with suppress(EOFError):
        stream.send_message(refusal="has left the session", is_missing=True)


def _ping(stream: Stream) -> None:
    """A cell may be silent for hours, and so may a connection that has been cut."""
    with suppress(EOFError):
        while True:
            time.sleep(PING_SECONDS)
            stream.send(FrameKind.PING)
