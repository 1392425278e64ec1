"""Tells the pod's own files from those of a volume, or of a machine, that it may share with others."""

import os
import re
from pathlib import Path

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
    mounts = {}
    for line in MOUNTS.read_bytes().splitlines():
        about_the_mount, _, about_the_file_system = line.partition(b" - ")
        root, point, options = about_the_mount.split(b" ")[3:6]
        # One in memory is a file system of its own, so its root does not show the kubelet's folder.
        is_in_memory = about_the_file_system.startswith(b"tmpfs ") and _is_a_container()
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)
        mounts[Path(os.fsdecode(point))] = (_EMPTY_DIR in root or is_in_memory) and options.startswith(b"rw")
    mounts.pop(Path("/"), None)
    return mounts


def _is_a_container() -> bool:
    """Only a container's first process can be sure that the root file system is nobody else's."""
    return os.getpid() == 1
