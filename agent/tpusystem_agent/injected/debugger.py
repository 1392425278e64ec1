"""pdb for a process that has no terminal. It waits at the control socket until `kubectl tpu debug` comes."""

import io
import os
import pdb
import queue
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from tpusystem_agent.injected import control_socket
from tpusystem_agent.ipc import events

# Left to itself, such a pdb stops at the next line or call, which can be in another function.
_STOPS_LATE = sys.version_info < (3, 13)

_arrivals: "queue.SimpleQueue[socket.socket]" = queue.SimpleQueue()
"""The clients that no paused thread has taken yet."""
_paused: set["_Clients"] = set()


class _Clients(io.TextIOBase):
    """One paused thread's, one after another. A client that leaves does not make the program go on."""

    def __init__(self) -> None:
        self.greeting = ""
        self._client: socket.socket | None = None

    def open(self) -> None:
        _paused.add(self)
        control_socket.open_service(control_socket.DEBUG, _arrivals.put)

    def shut(self) -> None:
        _paused.discard(self)
        if self._client:
            self._client.close()
            self._client = None
        if not _paused:
            control_socket.close_service(control_socket.DEBUG)
            with suppress(queue.Empty):
                while True:
                    _arrivals.get_nowait().close()

    def write(self, text: str) -> int:
        if self._client:
            with suppress(OSError):
                self._client.sendall(text.encode(errors="backslashreplace"))
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        while True:
            if self._client is None:
                while _arrivals.empty() and not control_socket.has_thread:
                    control_socket.accept()
                self._client = _arrivals.get()
                self.write(self.greeting)
            with suppress(OSError), self._client.makefile("rb", buffering=0) as file:
                if line := file.readline():
                    return line.decode(errors="replace")
            self._client.close()
            self._client = None


class _Debugger(pdb.Pdb):
    def __init__(self, heading: str) -> None:
        self._heading = heading
        self._thread = threading.get_native_id()
        self._clients = None if os.isatty(0) else _Clients()
        streams: Any = self._clients
        super().__init__(stdin=streams, stdout=streams, nosigint=True, readrc=False)

    def trace_dispatch(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "opcode" and _STOPS_LATE:
            frame.f_trace_opcodes, event = False, "line"
        return super().trace_dispatch(frame, event, arg)

    def preloop(self) -> None:
        frame, line = self.stack[self.curindex]
        place = f"{frame.f_code.co_name}, {Path(frame.f_code.co_filename).name}:{line}"
        if self._clients:
            entry = self.format_stack_entry((frame, line), "\n-> ")
            self._clients.greeting = f"{self._heading}> {entry}\n{self.prompt}"
            self._clients.open()
        events.send(events.Paused(self._thread, place))
        super().preloop()

    def set_continue(self) -> None:
        self.resume()
        super().set_continue()

    def set_quit(self) -> None:
        self.resume()
        super().set_quit()

    def resume(self) -> None:
        events.send(events.Resumed(self._thread))
        if self._clients:
            self._clients.shut()


def pause_in(frame: FrameType, header: str | None) -> None:
    # A client that is stepping stays attached.
    debugger = getattr(sys.gettrace(), "__self__", None)
    if not isinstance(debugger, _Debugger):
        debugger = _Debugger(f"{header}\n" if header else "")
    frame.f_trace_opcodes |= _STOPS_LATE
    debugger.set_trace(frame)


def post_mortem(error: BaseException, trace: TracebackType) -> None:
    debugger = _Debugger(f"{type(error).__name__}: {error}\n")
    debugger.reset()
    debugger.interaction(None, trace)
    debugger.resume()
