"""Reads a run's secrets through the system's mounted Secret."""

import asyncio
import ctypes
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tpusystem.model import wire
from tpusystem.model.errors import listed
from tpusystem.model.orders import Program
from tpusystem.model.sealing import BrokenSeal

# A kubelet brings a pod's volumes up to date every minute or so.
PATIENCE_SECONDS = 150
_POLL_SECONDS = 0.2
_PR_SET_DUMPABLE = 4


def close_own_memory() -> None:
    """Python does not wipe what it frees, so a later run would find earlier ones' secrets in /proc/1/mem.

    A fork inherits this until it executes a program, so call it after the first fork server has been forked.
    """
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


class _NotThereYet(LookupError):
    """The mounted Secret may be out of date."""


async def read(program: Program, waiting_for: Callable[[str], None]) -> dict[str, str]:
    """Raises `LookupError`."""
    folder, deadline = Path(wire.SECRETS), time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return _shared(program, folder) | _own(program, folder)
        except _NotThereYet:
            if time.monotonic() > deadline:
                raise
        waiting_for("its secrets to reach the nodes, which can take a minute or two after a change")
        await asyncio.sleep(_POLL_SECONDS)


def _shared(program: Program, folder: Path) -> dict[str, str]:
    if not program.secrets:
        return {}
    # The version is read first, so the values are at least as new.
    is_current, values = _version(folder) >= program.secrets_version, {}
    for key in program.secrets:
        with suppress(FileNotFoundError):
            values[key] = os.fsdecode((folder / key).read_bytes())
    if missing := [key for key in program.secrets if key not in values]:
        raise _NotThereYet(f"its system has no secret {listed(missing, 'or')}. Use `kubectl tpu secret set`")
    if not is_current:
        raise _NotThereYet("the latest change to its system's secrets has not reached the node")
    return values


def _own(program: Program, folder: Path) -> dict[str, str]:
    if (sealed := program.own_secrets) is None:
        return {}
    try:
        return sealed.open((folder / sealed.key_name).read_bytes(), program.owner)
    except FileNotFoundError:
        raise _NotThereYet(
            f"the key to its submitter's {listed(sealed.names)} is not in its system's Secret, which may "
            "have been replaced since. Submit the run again"
        ) from None
    except BrokenSeal:
        raise LookupError(
            f"its {listed(sealed.names)} came from a run that somebody else submitted. "
            "To repeat a run with your own values, use `kubectl tpu rerun`"
        ) from None


def _version(folder: Path) -> float:
    try:
        return int((folder / wire.SECRETS_VERSION).read_bytes())
    except (FileNotFoundError, ValueError):
        # Somebody made the Secret by hand, so there is no version to wait for.
        return float("inf")
