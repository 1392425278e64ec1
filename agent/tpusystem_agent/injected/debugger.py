"""pdb for a process that has no terminal. It waits at a Unix socket until `kubectl tpu debug` comes."""

import io
import os
import pdb
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from tpusystem.model.run_folders import DEBUGGER_SOCKET
from tpusystem_agent.ipc import notices, pauses

# Left to itself, such a pdb stops at the next line or call, which can be in another function.
_STOPS_LATE = sys.version_info < (3, 13)


class _Clients(io.TextIOBase):
    """One after another. A client that leaves does not make the program go on, or quit."""

    def __init__(self, path: Path) -> None:
        self.greeting = ""
        self._path = path
        self._listener: socket.socket | None = None
        self._client: socket.socket | None = None

    def open(self) -> None:
        if self._listener is None:
            self._path.unlink(missing_ok=True)
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.settimeout(None)
            self._listener.bind(os.fspath(self._path))
            self._listener.listen()

    def shut(self) -> None:
        self._path.unlink(missing_ok=True)
        for each in filter(None, [self._listener, self._client]):
            each.close()
        self._listener = self._client = None

    def write(self, text: str) -> int:
        if self._client:
            with suppress(OSError):
                self._client.sendall(text.encode(errors="backslashreplace"))
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        assert self._listener
        while True:
            if self._client is None:
                self._client = self._listener.accept()[0]
                self._client.settimeout(None)
                self.write(self.greeting)
            with suppress(OSError), self._client.makefile("rb", buffering=0) as file:
                if line := file.readline():
                    return line.decode(errors="replace")
            self._client.close()
            self._client = None


class _Debugger(pdb.Pdb):
    def __init__(self, heading: str) -> None:
        self._heading = heading
        self._folder = Path(os.environ[notices.FOLDER])
        self._name = f"{os.getpid()}-{threading.get_native_id()}"
        has_terminal = os.isatty(0)
        self._clients = None if has_terminal else _Clients(self._folder / f"{self._name}{DEBUGGER_SOCKET}")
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
        pauses.begin(self._folder, self._name, place)
        super().preloop()

    def set_continue(self) -> None:
        self.resume()
        super().set_continue()

    def set_quit(self) -> None:
        self.resume()
        super().set_quit()

    def resume(self) -> None:
        pauses.end(self._folder, self._name)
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
