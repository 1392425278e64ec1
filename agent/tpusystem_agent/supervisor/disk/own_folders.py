"""Tells the container's own files from those of a volume, or of a machine that it shares with others."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mountinfo")


def mount_points() -> set[Path]:
    """Unlike `os.path.ismount`, this knows of single files, and of a folder from the same disk."""
    points = (line.split(b" ")[4] for line in MOUNTS.read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), one) for one in points)
    return {Path(os.fsdecode(point)) for point in unescaped} - {Path("/")}


def is_own(folder: Path) -> bool:
    """Only a container's first process can be sure that the root file system is nobody else's."""
    return os.getpid() == 1 and mount_points().isdisjoint([folder, *folder.parents])
