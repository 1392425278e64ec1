"""Carries out one request. Its first message accepts or refuses it."""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tpusystem.model import wire
from tpusystem.remote import blocks, commands, listing, profiles, sessions, transfer
from tpusystem.remote.downloads import Download
from tpusystem.remote.frames import CHUNK_BYTES, FrameKind, Refusal, StandardStream, Stream, frame
from tpusystem.remote.logs import StoredLog
from tpusystem.remote.places import (
    ASK_FOR_CONSOLE,
    ASK_FOR_PLACE,
    Place,
    ask_agent,
    connections_for,
    folders_of,
)
from tpusystem.remote.requests import Action, Request

_FOLLOW_SECONDS = 0.05
_READER_IDLE_SECONDS = 300


def main() -> None:
    request, stream = wire.decode(Request, json.loads(sys.argv[1])), StandardStream()
    with suppress(EOFError):
        try:
            _ACTIONS[request.action](stream, request, Path(wire.WORK))
            return
        except Refusal as refusal:
            stream.send_message(refusal=str(refusal), is_missing=refusal.is_missing)
        except OSError as error:
            subject = f"cannot use {error.filename}" if error.filename else "failed"
            stream.send_message(refusal=f"{subject}: {error.strerror or error}")
        _await_hangup(stream)


def stay_while_used() -> None:
    """The main process of a pod that only reads a volume. Its client deletes it, unless that client dies."""
    used_at = time.monotonic()
    while time.monotonic() < used_at + _READER_IDLE_SECONDS:
        time.sleep(1)
        if sum(path.name.isdecimal() for path in Path("/proc").iterdir()) > 1:
            used_at = time.monotonic()


def _await_hangup(stream: Stream, on_message: Callable[[], None] = lambda: None) -> None:
    """Exits the process when the client hangs up, because another thread may be stuck in a write."""
    with suppress(EOFError):
        while True:
            if stream.receive()[0] is FrameKind.MESSAGE:
                on_message()
    os._exit(0)


def _while_listening(
    stream: Stream, send: Callable[[], None], on_message: Callable[[], None] = lambda: None
) -> None:
    listener = threading.Thread(target=_await_hangup, args=(stream, on_message), daemon=True)
    listener.start()
    try:
        send()
    except Refusal as refusal:
        stream.send_message(refusal=str(refusal), is_missing=refusal.is_missing)
    except OSError as error:
        stream.send_message(refusal=f"cannot read {error.filename or 'it'}: {error.strerror}")
    listener.join()


def _exec(stream: Stream, request: Request, work: Path) -> None:
    end_the_exec = commands.fork_apart_from_run()
    place = Place(work, request)
    try:
        command = commands.Command(stream, request, place)
    except OSError as error:
        stream.send_message(accepted=True)
        stream.send(FrameKind.ERROR_OUTPUT, os.fsencode(f"{error.filename}: {error.strerror}\n"))
        # These are the codes that a shell would give.
        stream.send_message(exit_code=127 if isinstance(error, FileNotFoundError) else 126)
        _await_hangup(stream)
        return

    def on_hangup() -> None:
        place.leave()
        end_the_exec()

    with suppress(EOFError):
        stream.send_message(accepted=True)
    command.serve(on_hangup)


def _download(stream: Stream, request: Request, work: Path) -> None:
    download = Download(stream, request, work)
    _while_listening(stream, download.send, download.note_receipt)


def _list(stream: Stream, request: Request, work: Path) -> None:
    stream.send_message(accepted=True)
    stream.send_message(entries=listing.entries_of(folders_of(work, request)[-1].output / request.path))
    _await_hangup(stream)


def _upload(stream: Stream, request: Request, work: Path) -> None:
    place = Place(work, request)
    destination = place.destination(request.path)
    stream.send_message(accepted=True)
    warnings: list[str] = []
    receiver = transfer.Receiver(stream, lambda *_: None, warnings.append)
    written = receiver.receive(destination, PurePosixPath(request.name).name, request.path.endswith("/"))
    warnings += (transfer.describe_left_out(*link) for link in receiver.left_out.items())
    stream.send_message(written=os.fspath(written), warnings=warnings[:100])
    _await_hangup(stream)


def _log(stream: Stream, request: Request, work: Path) -> None:
    assert request.run
    folders = [folder.log(request.attempt) for folder in folders_of(work, request)]
    log = StoredLog(folders, request.run, request.attempt, request.offset)
    if not (request.follow or log.exists()):
        raise Refusal("has no log of that attempt", is_missing=True)
    stream.send_message(accepted=True)

    def send() -> None:
        if request.tail is not None and (start := log.start_of_the_last(request.tail)) > log.offset:
            stream.send(FrameKind.DATA, log.skip_to(start))
        while True:
            for lines in log.read():
                stream.send(FrameKind.DATA, lines)
            if not request.follow:
                stream.send(FrameKind.END)
                return
            time.sleep(_FOLLOW_SECONDS)

    _while_listening(stream, send)


def _console(stream: Stream, request: Request, work: Path) -> None:
    agent, answer = ask_agent(work, ASK_FOR_CONSOLE)
    if (answer.get("uid"), answer.get("attempt")) != (request.uid, request.attempt):
        raise Refusal("has no run that takes input", is_missing=True)
    if not answer["is_free"]:
        raise Refusal("has somebody else attached, or its input has ended")
    _relay(stream, agent, lambda kind, data: agent.sendall(frame(kind, data)))


def _debug(stream: Stream, _: Request, work: Path) -> None:
    agent, latest = ask_agent(work, ASK_FOR_PLACE)
    agent.close()
    if not (debugger := next(connections_for(Action.DEBUG, latest), None)):
        raise Refusal("is not paused", is_missing=True)
    _relay(stream, debugger)


def _profile(stream: Stream, request: Request, work: Path) -> None:
    process = profiles.main_process(request, work)
    stream.send_message(accepted=True)
    # The client says this to all workers at once.
    seconds = stream.receive_message()["seconds"]
    _while_listening(stream, lambda: process.send_trace(stream, seconds))


def _tunnel(stream: Stream, request: Request, _: Path) -> None:
    for host in (socket.gethostname(), "localhost"):
        with suppress(OSError):
            server = socket.create_connection((host, request.port), timeout=10)
            break
    else:
        raise Refusal(f"has nothing that listens on port {request.port}", is_missing=True)
    server.settimeout(None)
    _relay(stream, server)


def _relay(
    stream: Stream, peer: socket.socket, forward: Callable[[FrameKind, bytes], None] | None = None
) -> None:
    def as_plain_bytes(kind: FrameKind, data: bytes) -> None:
        if kind is FrameKind.DATA:
            peer.sendall(data)
        elif kind is FrameKind.END:
            peer.shutdown(socket.SHUT_WR)

    def send_output() -> None:
        with suppress(EOFError):
            with suppress(ConnectionError):
                while data := peer.recv(CHUNK_BYTES):
                    stream.send(FrameKind.DATA, data)
            stream.send(FrameKind.END)

    stream.send_message(accepted=True)
    threading.Thread(target=send_output, daemon=True).start()
    while True:
        received = stream.receive()
        with suppress(OSError):
            (forward or as_plain_bytes)(*received)


_ACTIONS: dict[Action, Callable[[Stream, Request, Path], None]] = {
    Action.EXEC: _exec,
    Action.DOWNLOAD: _download,
    Action.JOIN: _download,
    Action.GATHER: _download,
    Action.LIST: _list,
    Action.UPLOAD: _upload,
    Action.STORE: blocks.store,
    Action.LOG: _log,
    Action.CONSOLE: _console,
    Action.DEBUG: _debug,
    Action.TUNNEL: _tunnel,
    Action.SESSION: sessions.bridge,
    Action.PROFILE: _profile,
}
