"""The agents that this pod has downloaded, each in a folder with its zip and its unpacked `lib`.

The pod's command is a bootstrap whose last three arguments are a zip, its SHA-256 and where to unpack it.
To switch agents, the process executes that command again with other arguments. The agent that the pod was
made with stays as it is, because a restarted container begins with it.
"""

import io
import os
import signal
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from tpusystem.model import archive, wire
from tpusystem_agent.local_cache.removal import remove


class Trial(NamedTuple):
    digest: str
    number: int
    """It counts the switches in a row after which the container had to restart."""


def running_digest() -> str:
    return sys.orig_argv[-2]


class Installations:
    def __init__(self, work: Path) -> None:
        self._folder = work / "agents"
        self._proven = work / wire.UPDATE
        self._on_trial = work / "update-on-trial"

    def library_of(self, digest: str) -> Path:
        return self._folder / digest / "lib"

    def install(self, digest: str, zipped: bytes) -> None:
        """Unpacks it too, so that a full disk shows now and not once the old agent is gone."""
        self.discard(digest)
        zipfile.ZipFile(io.BytesIO(zipped)).extractall(self.library_of(digest))
        self._zip_of(digest).write_bytes(zipped)

    def discard(self, digest: str) -> None:
        remove(self._folder / digest)

    def begin_trial(self, trial: Trial) -> None:
        self._on_trial.write_text(f"{trial.digest} {trial.number}")

    def failed_trial(self) -> Trial | None:
        """The agent that took over before this start of the container, and never reached the operator."""
        with suppress(OSError, ValueError):
            digest, number = self._on_trial.read_text().split()
            if digest != running_digest():
                return Trial(digest, int(number))
        return None

    def switch_to(self, digest: str) -> NoReturn:
        command = [
            sys.executable,
            *sys.orig_argv[1:-3],
            self._zip_of(digest),
            digest,
            self.library_of(digest),
        ]
        sys.stdout.flush()
        # A container's first process would miss a SIGTERM that came before the new agent has a handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            os.execv(sys.executable, list(map(str, command)))
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def keep_the_running_one(self) -> None:
        """Call it once the operator has answered, so that an agent which cannot get that far is dropped."""
        self._on_trial.unlink(missing_ok=True)
        if not (folder := self._folder / running_digest()).exists():
            return
        (link := folder / "link").unlink(missing_ok=True)
        link.symlink_to(folder)
        link.replace(self._proven)
        for other in self._folder.iterdir():
            if other != folder:
                remove(other)

    def resume(self) -> None:
        """After a restart of the container, goes back to the agent that wrote what is on the disk."""
        with suppress(OSError):
            digest = self._proven.readlink().name
            is_an_update = Path(sys.orig_argv[-1]).is_relative_to(self._folder)
            if not is_an_update and archive.digest_of(self._zip_of(digest).read_bytes()) == digest:
                self.switch_to(digest)

    def _zip_of(self, digest: str) -> Path:
        return self._folder / digest / "agent.zip"
