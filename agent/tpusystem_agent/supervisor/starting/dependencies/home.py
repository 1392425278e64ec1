"""A home folder for one setup and the runs that reuse it, so that a login stored there reaches no other."""

import logging
import os
import shutil
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

# An image may have a whole Python installation in its home. Settings are small, and near the top.
_MOST_ENTRIES = 2_000
_LARGEST_COPY = 1 << 16


def furnish(home: Path) -> None:
    """Makes it, with copies of the hidden settings in the pod's home and links to all else there."""
    home.mkdir(mode=0o700)
    pending = deque((path, home / path.name) for path in _entries(_pods_home()) if path.name[0] == ".")
    room = _MOST_ENTRIES
    while pending:
        source, target = pending.popleft()
        with suppress(OSError):
            is_own = not (source.is_symlink() or os.path.ismount(source))
            if is_own and source.is_dir() and len(inner := list(source.iterdir())) <= room:
                room -= len(inner)
                target.mkdir(mode=0o700)
                pending.extend((path, target / path.name) for path in inner)
            elif is_own and _is_a_setting(source):
                shutil.copy2(source, target)
            else:
                target.symlink_to(source)
    link_visible_entries(home)


def link_visible_entries(home: Path) -> None:
    for path in _entries(_pods_home()):
        if path.name[0] != "." and not os.path.lexists(home / path.name):
            (home / path.name).symlink_to(path)


def hand_back(home: Path, from_the_setup: Collection[str]) -> None:
    """What runs have saved there, such as `~/checkpoints`, moves to the pod's home and outlasts this one."""
    for path in _entries(home):
        if path.name[0] != "." and not path.is_symlink() and path.name not in from_the_setup:
            try:
                if not os.path.lexists(target := _pods_home() / path.name):
                    shutil.move(path, target)
            except OSError as error:
                log.warning("Could not move %s to the pod's home folder: %s", path, error)


def variables(home: Path, own: Mapping[str, str]) -> dict[str, str]:
    """Points `HOME` at it, and also variables like `HF_HOME` that name a hidden folder of the pod's home."""
    hidden = f"{_pods_home()}/.".replace("//", "/")
    places = {name: value for name, value in os.environ.items() if name.endswith("_HOME") and name not in own}
    places["PATH"] = own.get("PATH", os.environ.get("PATH", os.defpath))
    moved = {
        name: os.pathsep.join(
            f"{home}/.{part.removeprefix(hidden)}" if part.startswith(hidden) else part
            for part in value.split(os.pathsep)
        )
        for name, value in places.items()
        if hidden in value
    }
    return moved | {"HOME": str(home)}


def _pods_home() -> Path:
    return Path(os.environ.get("HOME") or "/")


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []


def _is_a_setting(path: Path) -> bool:
    status = path.stat()
    return path.is_file() and status.st_size <= _LARGEST_COPY and not status.st_mode & 0o111
