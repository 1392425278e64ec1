"""Where a run's files are on this pod, and the environment in which a command joins them."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tpusystem.model import environment, run_folders
from tpusystem.remote.frames import Refusal
from tpusystem.remote.requests import Action, Request
from tpusystem.remote.run_files import FileSource, RunFiles, real

ASK_FOR_PLACE = b"place\n"
ASK_FOR_KEPT_FILES = b"files\n"
"""The same answer, once the last attempt's files have been put away."""
ASK_FOR_CONSOLE = b"console\n"
ASK_FOR_SESSION = b"session\n"
"""For as long as the socket is open, the session has a client."""
ASK_FOR_OUTPUT = b"output\n"
"""A session's own process gets its output back in frames, and an END after each byte that it sends."""

_CONNECT_SECONDS = 15
_RETRY_SECONDS = 0.05
_FETCHING = (Action.DOWNLOAD, Action.JOIN)


def ask_agent(work: Path, question: bytes) -> tuple[socket.socket, dict[str, Any]]:
    """The system does not idle out for as long as the socket is open."""
    agent = socket.socket(socket.AF_UNIX)
    agent.connect(os.fspath(work / run_folders.SOCKET))
    agent.sendall(question)
    # Unbuffered, because a console's output follows the answer.
    with agent.makefile("rb", buffering=0) as answer:
        return agent, json.loads(answer.readline() or b"{}")


def connections_for(action: Action, answer: dict[str, Any]) -> Iterator[socket.socket]:
    """To each process of the run whose control socket serves `action`, according to the agent's `answer`."""
    for path in answer.get("sockets", {}).get(action.value, ()):
        process = socket.socket(socket.AF_UNIX)
        try:
            # The queue of a process that is stopped can be full.
            process.settimeout(_CONNECT_SECONDS)
            process.connect(path)
            process.sendall(f"{action.value}\n".encode())
        except OSError:
            process.close()  # It has exited.
        else:
            process.settimeout(None)
            yield process


def folders_of(work: Path, request: Request) -> list[run_folders.RunFolder]:
    assert request.run
    return run_folders.run_folders(work, request.runs_folder, request.run, request.uid, request.worker)


class _Visit:
    """A connection that lasts through an update of the agent, which counts fetched files when it ends."""

    def __init__(self, work: Path, question: bytes) -> None:
        self._work = work
        self._has_ended = False
        self._lock = threading.Lock()
        self.answer = self._connect(question)
        self._staying = threading.Thread(target=self._stay, daemon=True)
        self._staying.start()

    def end(self) -> None:
        with self._lock, suppress(OSError):
            self._has_ended = True
            if self._agent:
                self._agent.shutdown(socket.SHUT_RDWR)
        self._staying.join()

    def _connect(self, question: bytes) -> dict[str, Any]:
        self._agent: socket.socket | None = None
        deadline = time.monotonic() + _CONNECT_SECONDS
        # A pod that only reads a volume has no agent. One that is updating itself has left its socket.
        has_an_agent = (self._work / run_folders.SOCKET).exists()
        while has_an_agent and time.monotonic() < deadline:
            with suppress(FileNotFoundError, ConnectionError):
                agent, answer = ask_agent(self._work, question)
                if answer:
                    self._agent = agent
                    return answer
                agent.close()
            time.sleep(_RETRY_SECONDS)
        return {}

    def _stay(self) -> None:
        while agent := self._agent:
            with suppress(OSError):
                agent.recv(1)
            with self._lock:
                agent.close()
                if self._has_ended:
                    return
                self._connect(ASK_FOR_PLACE)


class Place:
    def __init__(self, work: Path, request: Request) -> None:
        self._files = work / run_folders.FILES
        self._visit = _Visit(work, ASK_FOR_KEPT_FILES if request.action in _FETCHING else ASK_FOR_PLACE)
        latest = self._visit.answer
        self._needs_the_run = request.run is not None
        self._is_latest = "uid" in latest and (request.run is None or request.uid == latest["uid"])
        self._run = latest["run"] if self._is_latest else request.run
        self._folders: list[run_folders.RunFolder] = []
        if self._is_latest:
            self._folders = run_folders.run_folders(
                work, latest["runs_folder"], latest["run"], latest["uid"], latest["worker"]
            )
        elif request.run:
            self._folders = folders_of(work, request)
        is_running = self._is_latest and latest["is_running"]
        started_at = latest.get("started_at") if self._is_latest else None
        self.run_files = RunFiles(work, self._folders, self._is_latest, is_running, started_at)

        self.environment: dict[str, str] = latest.get("environment", dict(os.environ))
        if self._is_latest:
            self.environment |= latest["variables"]
        elif self._run:
            self.environment[environment.RUN_NAME] = self._run
            self.environment[environment.OUTPUT_DIR] = os.fspath(self._folders[-1].output)

    def leave(self) -> None:
        self._visit.end()

    def directory(self) -> Path:
        """Where a command starts, and where an upload goes."""
        candidates = self._working_dirs()
        if found := next(filter(Path.is_dir, candidates), None):
            return found
        if not self._needs_the_run:
            return Path.cwd()
        if self._folders[-1].output.is_dir():
            return self._folders[-1].output
        raise Refusal(f"has no files of the run {self._run}", is_missing=True)

    def destination(self, path: str) -> Path:
        if PurePosixPath(path).is_absolute():
            return Path(path)
        if not path and self._folders:
            return self._folders[-1].output
        return self.directory() / path

    @property
    def own_folder(self) -> run_folders.RunFolder | None:
        """The run's folder on this pod's disk."""
        return self._folders[0] if self._folders else None

    def sources(self, path: str) -> list[FileSource]:
        """What a download sends."""
        if not self._run:
            if not (found := real(Path(path))).exists():
                raise Refusal(f"has no {path}", is_missing=True)
            return [FileSource(found)]
        if sources := self.run_files.find_all(path):
            return sources
        raise Refusal(f"has no {path or 'output folder'}{self.run_files.why_missing(path)}", is_missing=True)

    def _working_dirs(self) -> list[Path]:
        live = self.run_files.working_dir
        if live is None or not live.is_relative_to(self._files):
            return [live] if live else []
        kept = [self.run_files.copy_of(live, folder) for folder in self._folders]
        return [live, *kept] if self._is_latest else kept
