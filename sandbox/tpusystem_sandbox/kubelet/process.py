"""One start of one container: a command that bubblewrap runs as process 1 of its own namespaces."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tpusystem_sandbox.kubelet import pipes
from tpusystem_sandbox.kubelet.image import HOME, Mount
from tpusystem_sandbox.kubelet.logs import Log

# containerd 2 sets the same limit on open files.
_LIMITS = ("/usr/bin/prlimit", "--nofile=1024:")


class StartError(Exception):
    """The command never ran."""


@dataclass(frozen=True)
class ProcessSpec:
    command: list[str]
    variables: dict[str, str]
    working_dir: Path
    hostname: str
    user: int
    group: int
    mounts: list[Mount]
    read_only_root: bool

    def check_executable(self) -> None:
        """Looks for the command through the mounts, so that a pod without it is never seen Running."""
        if not self.command:
            raise StartError("no command specified, and the sandbox's image has no entry point")
        name = self.command[0]
        folders = [""] if "/" in name else self.variables["PATH"].split(":")
        if not any(self._exists(self.working_dir / folder / name) for folder in folders):
            absent = f"stat {name}: no such file or directory"
            raise StartError(
                f'exec: "{name}": {absent if "/" in name else "executable file not found in $PATH"}'
            )

    def bubblewrap_options(self) -> list[str]:
        options = [
            *("--unshare-user", "--unshare-pid", "--unshare-uts", "--unshare-ipc", "--as-pid-1"),
            *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", self.hostname),
            *("--uid", str(self.user), "--gid", str(self.group)),
            *("--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", str(HOME)),
        ]
        mounts = self._outermost_first()
        # Read-only comes last, because a mount inside another needs a folder made there.
        last: list[str] = []
        for mount in mounts:
            holds_another = any(mount.target in other.target.parents for other in mounts)
            deferred = mount.read_only and mount.source != mount.target and holds_another
            options += ["--ro-bind" if mount.read_only and not deferred else "--bind"]
            options += [str(mount.source), str(mount.target)]
            last += ["--remount-ro", str(mount.target)] if deferred else []
        last += ["--remount-ro", "/"] if self.read_only_root else []
        return [*options, "--dir", str(self.working_dir), *last, "--chdir", str(self.working_dir)]

    def _outermost_first(self) -> list[Mount]:
        by_target = {mount.target: mount for mount in self.mounts}
        return [by_target[target] for target in sorted(by_target)]

    def _exists(self, path: Path) -> bool:
        for mount in reversed(self._outermost_first()):
            if path.is_relative_to(mount.target):
                return os.path.lexists(mount.source / path.relative_to(mount.target))
        return False


class ContainerProcess:
    def __init__(self, log: Log) -> None:
        self.launch: ProcessSpec | None = None
        self._log = log
        self._main: psutil.Process | None = None

    async def start(self, bubblewrap: Path, launch: ProcessSpec) -> None:
        launch.check_executable()
        self.launch = launch
        self._status, status_end = await _pipe()
        self._output, output_end = await _pipe()
        command = [str(bubblewrap), "--json-status-fd", str(status_end), *launch.bubblewrap_options()]
        try:
            # Popen can use vfork, whereas the event loop's own way copies the whole daemon.
            self._bubblewrap = subprocess.Popen(
                [*_LIMITS, *command, "--", *launch.command],
                env=launch.variables,
                stdin=subprocess.DEVNULL,
                stdout=output_end,
                stderr=output_end,
                pass_fds=[status_end],
            )
        except (OSError, ValueError) as error:
            raise StartError(str(error)) from error
        finally:
            os.close(status_end)
            os.close(output_end)
        # A short command may have ended already.
        with suppress(psutil.NoSuchProcess):
            if line := await self._status.readline():
                self._main = psutil.Process(json.loads(line)["child-pid"])

    async def wait(self) -> int:
        """Collects the output until the last process has gone, and returns the exit code."""
        while data := await self._output.read(1 << 16):
            self._log.write(data)
        # Bubblewrap reports an exit code only for a command that it did start.
        started = b"exit-code" in await self._status.read()
        code = self._bubblewrap.wait()
        if code == 1 and not started:
            raise StartError(self._log.tail(1).decode(errors="replace").strip())
        return code if code >= 0 else 128 - code

    def signal(self, number: signal.Signals) -> None:
        if self._main:
            with suppress(psutil.NoSuchProcess):
                self._main.send_signal(number)

    def processes(self) -> list[psutil.Process]:
        """The container's processes, the main one first."""
        with suppress(psutil.NoSuchProcess):
            if self._main:
                return [self._main, *self._main.children(recursive=True)]
        return []

    def written_bytes(self) -> int:
        """Returns the bytes in the container's root, which stands for its writable layer."""
        with suppress(OSError):
            if self._main:
                root = os.statvfs(f"/proc/{self._main.pid}/root")
                return (root.f_blocks - root.f_bfree) * root.f_frsize
        return 0

    def exceeds(self, limit: int) -> bool:
        """Whether its memory is over the limit. Mapped files do not count: the kernel could drop them."""
        family = self.processes()
        with suppress(psutil.Error):
            if sum(usage.rss - usage.shared for usage in (each.memory_info() for each in family)) > limit:
                # The sum above counts shared pages once for each fork. PSS counts them once, but is slow.
                return sum(each.memory_full_info().pss for each in family) > limit
        return False


async def _pipe() -> tuple[asyncio.StreamReader, int]:
    read_end, write_end = os.pipe()
    reader, _ = await pipes.open_reader(read_end)
    return reader, write_end
