"""The "images" that containers run: this machine's system folders and Python, read-only."""

import json
import os
import re
import site
import sys
import sysconfig
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

MISSING = "sandbox.invalid/missing"
NO_PYTHON = "sandbox.invalid/no-python"
NO_JAX = "sandbox.invalid/no-jax"

HOME = Path("/home/sandbox")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/nix/store")
# Only these parts of /etc are mounted, so that pods can still mount volumes in it.
SYSTEM_SETTINGS = ("alternatives", "ld.so.cache", "os-release", "pki", "ssl")


class Mount(NamedTuple):
    source: Path
    target: Path
    read_only: bool = True


@dataclass(frozen=True)
class Image:
    mounts: tuple[Mount, ...]
    variables: dict[str, str]


class Images:
    def __init__(self, scratch: Path) -> None:
        nothing = scratch / "empty"
        nothing.mkdir(parents=True, exist_ok=True)
        system = [Path(path) for path in (*SYSTEM_FOLDERS, *(f"/etc/{name}" for name in SYSTEM_SETTINGS))]
        mounts = [Mount(path, path) for path in _outermost([*system, *_python_folders()])]
        mounts += _enable_user_site(scratch, nothing)
        variables = {
            "PATH": f"{HOME}/.local/bin:{sysconfig.get_path('scripts')}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(HOME),
            "LANG": "C.UTF-8",
        }
        no_packages = [Mount(nothing, path) for path in _outermost(list(map(Path, site.getsitepackages())))]
        self._default = Image(tuple(mounts), variables)
        self._broken = {
            MISSING: None,
            NO_PYTHON: Image((), variables),
            NO_JAX: Image((*mounts, *no_packages), variables),
        }
        self._added: dict[str, Image] = {}

    def add(self, reference: str, packages: Path) -> None:
        """PYTHONPATH is searched first, so these packages hide the environment's own, editable or not."""
        base = self._default
        variables = {"PATH": f"{packages}/bin:{base.variables['PATH']}", "PYTHONPATH": str(packages)}
        self._added[reference] = Image((*base.mounts, Mount(packages, packages)), base.variables | variables)

    def pull(self, reference: str) -> Image | None:
        if reference in self._added:
            return self._added[reference]
        return self._broken.get(re.split("[:@]", reference)[0], self._default)


def _python_folders() -> list[Path]:
    folders = [Path(path) for path in (sys.prefix, sys.base_prefix, *sys.path) if path]
    # A virtual environment reaches its interpreter by links, which may pass through other prefixes.
    interpreter = Path(sys.executable)
    while interpreter.is_symlink():
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
        folders.append(interpreter.parents[1])
    # In a checkout, the bundled chart and examples are links to folders outside the packages.
    origin = json.loads(distribution("tpusystem").read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        folders.append(Path(url2pathname(urlparse(origin["url"]).path)))
    return [form for folder in folders for form in (folder, folder.resolve()) if form != Path("/")]


def _outermost(paths: list[Path]) -> list[Path]:
    existing = {path for path in paths if path.exists()}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))


def _enable_user_site(scratch: Path, nothing: Path) -> list[Mount]:
    """`pip install --user` works in real images, but in a virtual environment only if it sees its base's
    packages. So it sees them, and they are hidden under an empty folder."""
    settings = Path(sys.prefix, "pyvenv.cfg")
    closed = "include-system-site-packages = false"
    if not settings.exists() or closed not in settings.read_text():
        return []
    opened = scratch / settings.name
    opened.write_text(settings.read_text().replace(closed, "include-system-site-packages = true"))
    base_packages = _outermost([Path(path) for path in site.getsitepackages([sys.base_prefix])])
    return [Mount(opened, settings), *(Mount(nothing, path.resolve()) for path in base_packages)]
