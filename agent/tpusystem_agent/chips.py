"""Waits out the seconds for which real chips can stay busy after their last owner has exited."""

import asyncio
import errno
import os
from pathlib import Path

_DEVICES = Path("/dev/vfio")
_POLLS = 300
_PAUSE_SECONDS = 0.05


async def wait_until_free(devices: Path = _DEVICES) -> None:
    """Gives up quietly after a while. JAX then fails to open them, and that is reported."""
    for _ in range(_POLLS):
        if not any(map(_is_busy, devices.glob("[0-9]*"))):
            return
        await asyncio.sleep(_PAUSE_SECONDS)


def _is_busy(group: Path) -> bool:
    # The kernel lets one process at a time open a VFIO group.
    try:
        os.close(os.open(group, os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False
