"""Lets `kubectl tpu profile` trace a program that has done nothing for it.

A process that has a JAX backend serves this at its control socket. `tpusystem.remote.profiles` is the other
end. Each message is a line of JSON, and the last is followed by the trace.
"""

import _thread
import atexit
import json
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from tpusystem_agent.injected import control_socket
from tpusystem_agent.injected.jax_internals.patching import Feature, find, jax_version
from tpusystem_agent.injected.jax_internals.shared_targets import DISTRIBUTED_STATE, OPEN_BACKEND

_PAUSE_SECONDS = 0.05
_PATIENCE_SECONDS = 120
_LAST_SEND_SECONDS = 10


def install(feature: Feature) -> None:
    profiler = _Profiler()
    # Until a backend is up, a program may fork, and libtpu cannot be traced.
    feature.after(OPEN_BACKEND, lambda *_, **__: profiler.start())


def _own_trace(state: Any) -> Any:
    """What has the `log_dir` of the trace that the program itself is taking. None if it takes none."""
    if hasattr(state, "profile_session"):  # Before JAX 0.12.
        return None if state.profile_session is None else state
    return state.session


class _Profiler:
    """It stands in for the lock that JAX takes to start a trace, and so can give way to the program's."""

    def __init__(self) -> None:
        self._state = find("jax._src.profiler:_profile_state")
        self._lock = find("jax._src.profiler:_profile_state.lock")
        self._new_session = find("jax._src.profiler:_profiler.ProfilerSession")
        self._world = find(DISTRIBUTED_STATE)
        _own_trace(self._state)
        self._started_at = 0.0
        self._session: Any = None
        self._tracing_since = 0.0
        self._outcome: tuple[dict[str, Any], bytes] = {}, b""
        self._serving = threading.Lock()

    def start(self) -> None:
        if not self._started_at:
            self._started_at = time.monotonic()
            with suppress(KeyError, OSError):
                control_socket.open_service(control_socket.PROFILE, self._take)
                self._state.lock = self
                atexit.register(self._finish, os.getpid())

    def __enter__(self) -> None:
        self._lock.acquire()
        self._stop("the program began a trace of its own")

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _take(self, peer: socket.socket) -> None:
        _thread.start_new_thread(self._serve, (peer,))

    def _serve(self, peer: socket.socket) -> None:
        # Python would print an error here into the program's output.
        with peer, suppress(Exception), peer.makefile("rb") as lines:
            peer.settimeout(_PATIENCE_SECONDS)
            has_joined = self._world.client is not None
            _send(peer, {"has_joined": has_joined, "started_at": self._started_at})
            seconds = json.loads(lines.readline())["seconds"]
            if not self._serving.acquire(blocking=False):
                _send(peer, {"refusal": "is being profiled by somebody else"})
                return
            try:
                try:
                    message, trace = self._capture(peer, seconds)
                except Exception as error:
                    message, trace = self._failure(error), b""
                _send(peer, message | {"size": len(trace)})
                peer.sendall(trace)
            finally:
                self._serving.release()

    def _capture(self, peer: socket.socket, seconds: float) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            if (own := _own_trace(self._state)) is not None:
                where = f", into {own.log_dir}" if own.log_dir else ""
                return {"refusal": f"is already profiling itself{where}. That trace goes on"}, b""
            options = find("jax.profiler:ProfileOptions")()
            # Tracing each Python call would slow the steps that are being measured.
            options.python_tracer_level = 0
            self._session = self._new_session(options)
            self._tracing_since = time.monotonic()
        hang_up = select.poll()
        hang_up.register(peer, select.POLLIN)
        while self._session and time.monotonic() < self._tracing_since + seconds:
            if hang_up.poll(_PAUSE_SECONDS * 1000):
                break
        with self._lock:
            self._stop(None)
            outcome, self._outcome = self._outcome, ({}, b"")
        return outcome

    def _stop(self, cut_short: str | None) -> None:
        session, self._session = self._session, None
        if session is None:
            return
        seconds = time.monotonic() - self._tracing_since
        try:
            self._outcome = {"seconds": seconds, "cut_short": cut_short}, session.stop()
        except Exception as error:  # Such as when a profiler server of the program's is capturing.
            self._outcome = self._failure(error), b""

    def _failure(self, error: Exception) -> dict[str, Any]:
        return {"refusal": f"could not be traced with JAX {jax_version()}: {str(error).rstrip('.')}"}

    def _finish(self, owner: int) -> None:
        if os.getpid() == owner and self._serving.locked():
            with self._lock:
                self._stop("the program ended")
            self._serving.acquire(timeout=_LAST_SEND_SECONDS)


def _send(peer: socket.socket, message: dict[str, Any]) -> None:
    peer.sendall(json.dumps(message).encode() + b"\n")
