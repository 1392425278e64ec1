"""A virtual environment for a run's `requirements` and `setup`, laid over the image's packages.

pip sees those, so it installs no second JAX. It cannot remove them, so other runs are as before.
"""

import hashlib
import os
import shlex
import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from tpusystem_agent.local_cache.removal import remove

MOST_ENVIRONMENTS = 4


@dataclass(frozen=True)
class Environment:
    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def packages(self) -> Path:
        return self.path / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"

    @property
    def home(self) -> Path:
        return self.path / "home"

    @property
    def kept(self) -> Path:
        """What its build wrote in the run's folder."""
        return self.path / "kept"

    @property
    def is_complete(self) -> bool:
        return self._marker.exists()

    def variables(self, path: str) -> dict[str, str]:
        return {"VIRTUAL_ENV": str(self.path), "PATH": f"{self.python.parent}{os.pathsep}{path}"}

    def creation(self) -> list[str]:
        # Without the system's packages, pip would refuse `--user`, which set-up scripts often say.
        return [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", str(self.path)]

    def make_room(self) -> None:
        remove(self.path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        others = sorted(self.path.parent.iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True)
        for path in others[MOST_ENVIRONMENTS - 1 :]:
            remove(path)

    def link_to_the_image(self) -> None:
        """The image's interpreter may itself be in a virtual environment, which a new one would not see."""
        folders = [site.getusersitepackages(), *site.getsitepackages()]
        lines = (f"import site; site.addsitedir({folder!r})\n" for folder in folders)
        (self.packages / "image.pth").write_text("".join(lines))
        for name in ("pip", "pip3"):
            script = self.python.with_name(name)
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(self.python))} -m pip "$@"\n')
            script.chmod(0o755)

    def seal(self) -> str:
        """Changes when a run installs, removes or edits anything in it."""
        stamps = []
        # It has tens of thousands of files, and this delays each start, so they get no `Path`.
        folders = (path for path in self.path.iterdir() if path.is_dir() and not path.is_symlink())
        pending = [str(path) for path in folders if path != self.home]
        while pending:
            for entry in list(os.scandir(pending.pop())):
                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    stamps.append((entry.path, status.st_size, status.st_mtime_ns, status.st_mode))
                elif entry.name != "__pycache__":
                    pending.append(entry.path)
        return hashlib.sha256(ascii(sorted(stamps)).encode()).hexdigest()

    def mark_as_used(self) -> None:
        self._marker.touch()
        os.utime(self.path)

    @property
    def _marker(self) -> Path:
        return self.path / "complete"
