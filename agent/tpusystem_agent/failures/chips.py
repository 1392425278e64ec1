"""The chips' device files: whether they are free, and whether this user may use them."""

import asyncio
import contextlib
import errno
import os
import resource
import stat
from pathlib import Path

_DEVICES = Path("/dev/vfio")
_POLLS = 300
_PAUSE_SECONDS = 0.05


async def wait_until_free(devices: Path = _DEVICES) -> None:
    """Chips can stay busy for seconds after their owner exits. If they stay so, JAX's failure is reported."""
    for _ in range(_POLLS):
        if not any(map(_is_busy, devices.glob("[0-9]*"))):
            return
        await asyncio.sleep(_PAUSE_SECONDS)


def describe_access(devices: Path = _DEVICES) -> str:
    """libtpu pins the memory that it maps, so a low memlock limit fails much as a missing right does."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    memlock = (
        "no memlock limit" if limit == resource.RLIM_INFINITY else f"a memlock limit of {limit >> 10:,} KiB"
    )
    found = "there is no device file"
    for device in [*sorted(devices.glob("[0-9]*")), *sorted(devices.parent.glob("accel*"))][:1]:
        with contextlib.suppress(OSError):
            about = device.stat()
            found = f"{device} is {stat.filemode(about.st_mode)} and belongs to {about.st_uid}:{about.st_gid}"
    return f"It runs as the user {os.geteuid()}:{os.getegid()} with {memlock}, and {found}."


def _is_busy(group: Path) -> bool:
    # The kernel lets one process at a time open a VFIO group.
    try:
        os.close(os.open(group, os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False
