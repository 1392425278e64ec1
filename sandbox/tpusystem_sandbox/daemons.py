"""Starts programs that outlive their starter, and later ends exactly those, from any process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tpusystem_sandbox import default_signals
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.folder import SandboxFolder, write_atomically

# We keep our children to reap them, and so that Popen does not warn of those that we leave running.
# The key is the path of the pid file.
_children: dict[Path, subprocess.Popen[bytes]] = {}


class Daemons:
    def __init__(self, folder: SandboxFolder) -> None:
        self._folder = folder

    def start(self, name: str, command: Sequence[str], pass_fds: Sequence[int] = ()) -> None:
        """Takes the place of any earlier daemon of this name."""
        self.stop(name)
        with self._log(name).open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-I", "-S", default_signals.__file__, *command],
                cwd=self._folder.root,
                # etcd refuses to start when a variable repeats one of its flags.
                env={key: value for key, value in os.environ.items() if not key.startswith("ETCD_")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        _children[self._folder.pids / name] = child
        write_atomically(self._folder.pids / name, f"{child.pid} {_start_stamp(child.pid)}".encode())

    def pid(self, name: str) -> int | None:
        """Returns None unless the process that we started still runs. Its id may since have been reused."""
        try:
            pid, stamp = (self._folder.pids / name).read_text().split()
        except FileNotFoundError:
            return None
        return int(pid) if _start_stamp(int(pid)) == stamp else None

    def stop(self, name: str) -> None:
        """Kills it and all its descendants. None of them has anything to save."""
        if (pid := self.pid(name)) is not None:
            self._kill_tree(name, pid)
        # One that exited by itself is a zombie until now. One whose pid file was removed still runs.
        if child := _children.pop(self._folder.pids / name, None):
            child.kill()
            child.wait()

    def _kill_tree(self, name: str, pid: int) -> None:
        tree = []
        with suppress(psutil.NoSuchProcess):
            daemon = psutil.Process(pid)
            daemon.suspend()  # This keeps it from starting a child after we have listed them.
            tree = [*daemon.children(recursive=True), daemon]
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait_for(f"{name} to end", lambda: all(map(_has_ended, tree)))

    def wait_for(
        self, what: str, condition: Callable[[], bool], needs: Sequence[str] = (), seconds: float = 180
    ) -> None:
        """Waits for the condition, but gives up at once if a daemon that it needs has exited."""
        deadline = time.monotonic() + seconds
        while not condition():
            for name in needs:
                if self.pid(name) is None:
                    last = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
                    raise SandboxError(f"The sandbox's {name} exited: {last}")
            if time.monotonic() > deadline:
                raise SandboxError(f"Waited {seconds:.0f} s in vain for {what}.")
            time.sleep(0.05)

    def _log(self, name: str) -> Path:
        return self._folder.logs / f"{name}.log"


def _start_stamp(pid: int) -> str | None:
    """Returns the boot and tick at which a live process began. psutil's time would move with the clock."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, start_tick = fields[0], fields[19]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if state == "Z" else f"{boot}/{start_tick}"


def _has_ended(process: psutil.Process) -> bool:
    try:
        # The main thread turns zombie first; the ports are free only when the last thread has gone.
        return not process.is_running() or (
            process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        )
    except psutil.NoSuchProcess:
        return True
