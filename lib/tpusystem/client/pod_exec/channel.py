"""One exec in one pod, with `tpusystem.remote` at its other end."""

import json
import selectors
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, TypeVar

from websocket import ABNF, WebSocket, WebSocketException

from tpusystem.client.errors import AgentTooOld, ClusterError, NotFound, PodIsGone, Unreachable
from tpusystem.client.kube.kinds import PODS
from tpusystem.client.kube.server import Server
from tpusystem.model import labels, wire
from tpusystem.model.reports import NEW_PODS
from tpusystem.remote.frames import PING_SECONDS, Kind, Refusal, Stream
from tpusystem.remote.requests import Request

_PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", 1, 2, 3
_START = f"import sys; sys.path.insert(0, {wire.LIBRARY!r}); from tpusystem.remote.main import main; main()"
_REMEMBERED_BYTES = 2048
_LONG_FRAME_BYTES = 1 << 16
_LONG_FRAME_WITH_MASK_0 = struct.Struct("!BBQ4x")

T = TypeVar("T")


class _SharedSocket:
    """One thread reads while others write, and OpenSSL allows only one call at a time on a connection."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._lock = threading.Lock()

    def recv(self, size: int) -> bytes:
        return self._when_ready(lambda: self._socket.recv(size), selectors.EVENT_READ)

    def send(self, data: bytes | memoryview) -> int:
        return self._when_ready(lambda: self._socket.send(data), selectors.EVENT_WRITE)

    def gettimeout(self) -> float:
        """Tells the library not to wait by itself."""
        return 0

    def close(self) -> None:
        with self._lock, suppress(OSError), self._socket:
            # Not the TLS socket's own, which would leave it sending plain text.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _when_ready(self, call: Callable[[], T], event: int) -> T:
        while True:
            with self._lock, suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return call()
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, event)
                selector.select(1)


class Channel(Stream):
    """As a context manager, it turns the stream's errors into the client's."""

    def __init__(self, websocket: WebSocket, title: str) -> None:
        super().__init__()
        assert websocket.sock
        self._title = title
        self._websocket = websocket
        self._has_tls = isinstance(websocket.sock, ssl.SSLSocket)
        self._socket = _SharedSocket(websocket.sock)
        websocket.sock = self._socket  # type: ignore[assignment]
        self._last_words = b""
        self._closed = threading.Event()
        self._heard_at = time.time()
        threading.Thread(target=self._ping, daemon=True).start()

    @classmethod
    def open(cls, server: Server, namespace: str, pod: str, python: str, request: Request) -> "Channel":
        command = [python, "-I", "-S", "-c", _START, wire.encode(request).decode()]
        query: dict[str, Any] = {"container": labels.WORKER_CONTAINER, "command": command}
        query |= dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        try:
            websocket = server.websocket(f"{PODS.path(namespace, pod)}/exec", query, _PROTOCOL)
        except NotFound:
            raise PodIsGone(f"Pod {pod} of worker {request.worker} is gone.") from None
        channel = cls(websocket, f"Worker {request.worker} (pod {pod})")
        try:
            channel.message()
        except BaseException as error:
            channel.__exit__(None, error, None)
            raise
        return channel

    def close(self) -> None:
        """From any thread."""
        self._closed.set()
        self._socket.close()

    def close_when_silent(self, seconds: float) -> None:
        """For a command that sends pings. The time that a laptop sleeps counts."""
        self._heard_at = time.time()

        def watch() -> None:
            while not self._closed.wait(1):
                if time.time() > self._heard_at + seconds:
                    self.close()

        threading.Thread(target=watch, daemon=True).start()

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.close()
        if isinstance(error, Refusal):
            raise (NotFound if error.is_missing else ClusterError)(f"{self._title} {error}.") from None
        if isinstance(error, EOFError):
            raise self._why_it_ended() from None

    def _why_it_ended(self) -> ClusterError:
        words = self._last_words.decode(errors="replace").strip()
        if "No module named 'tpusystem.remote'" in words or "is not a valid Action" in words:
            return AgentTooOld(
                f"{self._title} has the agent of an earlier release, which cannot do this. {NEW_PODS}"
            )
        cause = f": {words.splitlines()[-1].rstrip('.')}" if words else ""
        return Unreachable(f"The connection to {self._title[0].lower()}{self._title[1:]} ended{cause}.")

    def _read(self) -> bytes:
        while True:
            try:
                opcode, data = self._websocket.recv_data()
            except (OSError, ValueError, WebSocketException):
                raise EOFError from None
            self._heard_at = time.time()
            if opcode == ABNF.OPCODE_CLOSE:
                raise EOFError
            if data and data[0] == _STDOUT:
                return bytes(data[1:])
            if data and data[0] == _STDERR:
                self._last_words = (self._last_words + data[1:])[-_REMEMBERED_BYTES:]
            elif len(data) > 1 and data[0] == _STATUS:
                with suppress(ValueError):
                    self._last_words = self._last_words or json.loads(data[1:]).get("message", "").encode()
                raise EOFError

    def _write(self, data: bytes) -> None:
        try:
            if len(data) < _LONG_FRAME_BYTES or not self._has_tls:
                self._websocket.send_binary(_STDIN + data)
                return
            # Masking in Python would take most of an upload's time. It protects proxies, which TLS does too.
            rest = memoryview(_LONG_FRAME_WITH_MASK_0.pack(0x82, 0xFF, len(data) + 1) + _STDIN + data)
            with self._websocket.lock:
                while rest:
                    rest = rest[self._socket.send(rest) :]
        except (OSError, ValueError, WebSocketException):
            raise EOFError from None

    def _ping(self) -> None:
        with suppress(EOFError):
            while not self._closed.wait(PING_SECONDS):
                self.send(Kind.PING)
