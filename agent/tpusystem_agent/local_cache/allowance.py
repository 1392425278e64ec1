"""How much of the pod's disk each of the agent's stores may take."""

import os

from tpusystem.model import wire

_MOST_BYTES = 2 << 30
_SHARE_OF_THE_DISK = 10


def disk_limit() -> int | None:
    return int(os.environ.get(wire.DISK_BYTES) or 0) or None


def disk_allowance() -> int:
    """The current log, earlier runs' scratch files and compiled code may each take this much."""
    disk = disk_limit()
    return min(disk // _SHARE_OF_THE_DISK, _MOST_BYTES) if disk else _MOST_BYTES
