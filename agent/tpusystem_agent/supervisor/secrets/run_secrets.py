"""A run's secrets: got through the system's mounted Secret, and kept out of all that leaves the pod."""

import asyncio
import ctypes
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tpusystem.model import wire
from tpusystem.model.errors import listed
from tpusystem.model.orders import Program
from tpusystem.model.sealing import BrokenSeal

HIDDEN = "***"
# A kubelet brings a pod's volumes up to date every minute or so.
PATIENCE_SECONDS = 150
# Anything shorter is too common in other text to be searched for.
SHORTEST = 6
_POLL_SECONDS = 0.2
_PR_SET_DUMPABLE = 4
# Fields of a report that hold an identifier or packed bytes.
_NOT_TEXT = ("uid", "data", "signature", "fingerprint")


def close_own_memory() -> None:
    """Python does not wipe what it frees, so a later run would find earlier ones' secrets in /proc/1/mem.

    A fork inherits this until it executes a program, so call it after the helper has been forked.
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
        # It was made by other means.
        return float("inf")


def spellings(line: str) -> set[str]:
    """As it is, and as it appears in a printed dictionary, in JSON and in a URL."""
    return {line, repr(line)[1:-1], json.dumps(line)[1:-1], quote(os.fsencode(line), safe="")}


class Mask:
    def __init__(self, values: Iterable[str] = ()) -> None:
        # Output is logged line by line.
        lines = {line.strip() for value in values for line in value.splitlines()}
        spelled = {text for line in lines if len(line) >= SHORTEST for text in spellings(line)}
        self._secrets = sorted(spelled, key=len, reverse=True)
        self._encoded = [os.fsencode(secret) for secret in self._secrets]
        self.longest = max(map(len, self._encoded), default=0)

    def of_bytes(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, HIDDEN.encode())
        return data

    def finds(self, data: bytes) -> bool:
        return any(secret in data for secret in self._encoded)

    def of(self, value: Any) -> Any:
        """Any part of a report."""
        if not self._secrets or isinstance(value, Enum):
            return value
        if isinstance(value, str):
            return self._of_text(value)
        if isinstance(value, tuple):
            return tuple(map(self.of, value))
        if isinstance(value, dict):
            # The values are numbers, in which a secret of digits would be found by chance.
            return {self.of(name): item for name, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            texts = {name: self.of(item) for name, item in vars(value).items() if name not in _NOT_TEXT}
            return replace(value, **texts)
        return value

    def _of_text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
            # A message may have been cut to length in the middle of one.
            start = text.rfind(secret[:SHORTEST])
            if start >= 0 and secret.startswith(text[start:]):
                text = text[:start] + HIDDEN
        return text
