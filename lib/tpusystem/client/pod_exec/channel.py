"""One exec in one pod, with `tpusystem.remote` at its other end."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tpusystem.client.errors import AgentTooOld, ClusterError, NotFound, PodIsGone, Unreachable
from tpusystem.client.kube.kinds import PODS
from tpusystem.client.kube.server import Server
from tpusystem.client.pod_exec import remote_code
from tpusystem.model import labels
from tpusystem.model.reports import NEW_PODS
from tpusystem.remote.frames import PING_SECONDS, FrameKind, Refusal, Stream
from tpusystem.remote.requests import Action, Request

if TYPE_CHECKING:
    from tpusystem.client.kube.websocket import WebSocket

_PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", 1, 2, 3
_REMEMBERED_BYTES = 2048
# Masking copies a message several times, and each copy of a larger one costs page faults.
_MESSAGE_BYTES = 32 << 10


class _NeedsClientCode(AgentTooOld):
    pass


class Channel(Stream):
    """As a context manager, it turns the stream's errors into the client's."""

    def __init__(self, websocket: "WebSocket", title: str) -> None:
        super().__init__()
        self._title = title
        self._websocket = websocket
        self._messages: deque[bytes] = deque()
        self._error_text = b""
        self._closed = threading.Event()
        self._heard_at = time.time()
        threading.Thread(target=self._ping, daemon=True).start()

    @classmethod
    def open(cls, server: Server, namespace: str, pod: str, python: str, request: Request) -> "Channel":
        def start(command: list[str], code: bytes = b"") -> "Channel":
            query: dict[str, Any] = {"container": labels.WORKER_CONTAINER, "command": command}
            query |= dict.fromkeys(("stdin", "stdout", "stderr"), "true")
            try:
                websocket = server.websocket(f"{PODS.path(namespace, pod)}/exec", query, _PROTOCOL)
            except NotFound:
                raise PodIsGone(f"Pod {pod} of worker {request.worker} is gone.") from None
            channel = cls(websocket, f"Worker {request.worker} (pod {pod})")
            try:
                if code:
                    channel._write(code)
                channel.receive_message()
            except BaseException as error:
                channel.__exit__(None, error, None)
                raise
            return channel

        # A pod updates its agent only between runs, and code may be sent at any time.
        if request.action in (Action.STORE, Action.LIST):
            return start(remote_code.with_the_clients_code(python, request), remote_code.zipped())
        try:
            return start(remote_code.with_the_pods_code(python, request))
        except _NeedsClientCode:
            return start(remote_code.with_the_clients_code(python, request), remote_code.zipped())

    def close(self) -> None:
        """Any thread may call it."""
        self._closed.set()
        self._websocket.close()

    def close_when_silent(self, seconds: float) -> None:
        """The remote side must send pings. The wall clock is used, so that a laptop's sleep counts."""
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
        words = self._error_text.decode(errors="replace").strip()
        too_old = f"{self._title} has the agent of an earlier release, which cannot do this. {NEW_PODS}"
        if f"No module named {remote_code.DOWNLOADS_MODULE!r}" in words:
            return _NeedsClientCode(too_old)
        if "No module named 'tpusystem.remote'" in words or "is not a valid Action" in words:
            return AgentTooOld(too_old)
        cause = f": {words.splitlines()[-1].rstrip('.')}" if words else ""
        return Unreachable(f"The connection to {self._title[0].lower()}{self._title[1:]} ended{cause}.")

    def _read(self) -> bytes:
        while True:
            if not self._messages:
                self._messages += self._websocket.receive()
            data, self._heard_at = self._messages.popleft(), time.time()
            if data and data[0] == _STDOUT:
                return data[1:]
            if data and data[0] == _STDERR:
                self._error_text = (self._error_text + data[1:])[-_REMEMBERED_BYTES:]
            elif len(data) > 1 and data[0] == _STATUS:
                with suppress(ValueError):
                    self._error_text = self._error_text or json.loads(data[1:]).get("message", "").encode()
                raise EOFError

    def _write(self, data: bytes) -> None:
        starts = range(0, len(data), _MESSAGE_BYTES)
        self._websocket.send(*(_STDIN + data[start : start + _MESSAGE_BYTES] for start in starts))

    def _ping(self) -> None:
        with suppress(EOFError):
            while not self._closed.wait(PING_SECONDS):
                self.send(FrameKind.PING)
