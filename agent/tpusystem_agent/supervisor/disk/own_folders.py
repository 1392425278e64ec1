"""Tells the pod's own files from those of a volume, or of a machine, that it may share with others."""

import json
import os
import re
from pathlib import Path

from tpusystem.model import wire

MOUNTS = Path("/proc/self/mountinfo")

_EMPTY_DIR = b"/kubernetes.io~empty-dir/"


def is_own(path: Path) -> bool:
    mounts = _mounts()
    return next((mounts[one] for one in (path, *path.parents) if one in mounts), _is_a_container())


def shared_mount_points() -> set[Path]:
    """Unlike `os.path.ismount`, this knows of single files, and of a folder from the same disk."""
    return {point for point, is_the_pods in _mounts().items() if not is_the_pods}


def _mounts() -> dict[Path, bool]:
    """For each mount point but the root, whether it is an `emptyDir` that the pod can write to."""
    # One in memory is a file system of its own, so its root does not show the kubelet's folder.
    in_memory = {Path(os.path.realpath(path)) for path in json.loads(os.environ.get(wire.IN_MEMORY, "[]"))}
    mounts = {}
    for line in MOUNTS.read_bytes().splitlines():
        root, point, options = line.split(b" ")[3:6]
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)
        path = Path(os.fsdecode(point))
        mounts[path] = (_EMPTY_DIR in root or path in in_memory) and options.startswith(b"rw")
    mounts.pop(Path("/"), None)
    return mounts


def _is_a_container() -> bool:
    """Only a container's first process can be sure that the root file system is nobody else's."""
    return os.getpid() == 1
