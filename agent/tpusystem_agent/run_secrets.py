"""A run's secrets: read from the system's mounted Secret, and kept out of all that leaves the pod."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

from tpusystem.model import wire
from tpusystem.model.errors import listed
from tpusystem.model.orders import Program

HIDDEN = "***"
# A kubelet brings a pod's volumes up to date every minute or so.
PATIENCE_SECONDS = 150
# Anything shorter is too common in other text to be searched for.
_SHORTEST = 6
_POLL_SECONDS = 0.2


async def read(program: Program, waiting_for: Callable[[str], None]) -> dict[str, str]:
    """Raises `LookupError`."""
    folder, deadline = Path(wire.SECRETS), time.monotonic() + PATIENCE_SECONDS
    while program.secrets:
        is_current = _version(folder) >= program.secrets_version
        missing = [key for key in program.secrets if not (folder / key).is_file()]
        is_late = time.monotonic() > deadline
        if not missing and is_current:
            with suppress(FileNotFoundError):
                return {key: os.fsdecode((folder / key).read_bytes()) for key in program.secrets}
        elif is_late and missing:
            raise LookupError(
                f"its system has no secret {listed(missing, 'or')}. Use `kubectl tpu secret set`"
            )
        elif is_late:
            raise LookupError("the latest change to its system's secrets has not reached the node")
        waiting_for("its secrets to reach the nodes, which can take a minute or two after a change")
        await asyncio.sleep(_POLL_SECONDS)
    return {}


def _version(folder: Path) -> float:
    try:
        return int((folder / wire.SECRETS_VERSION).read_bytes())
    except (FileNotFoundError, ValueError):
        # It was made by other means.
        return float("inf")


class Mask:
    def __init__(self, values: Iterable[str] = ()) -> None:
        # Output is logged line by line.
        lines = {line.strip() for value in values for line in value.splitlines()}
        self._secrets = sorted((line for line in lines if len(line) >= _SHORTEST), key=len, reverse=True)
        self._encoded = [os.fsencode(secret) for secret in self._secrets]
        self.longest = max(map(len, self._encoded), default=0)

    def of_bytes(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, HIDDEN.encode())
        return data

    def of(self, value: Any) -> Any:
        """Any part of a report."""
        if not self._secrets or isinstance(value, Enum):
            return value
        if isinstance(value, str):
            return self._of_text(value)
        if isinstance(value, tuple):
            return tuple(map(self.of, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{name: self.of(item) for name, item in vars(value).items()})
        return value

    def _of_text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
            # A message may have been cut to length in the middle of one.
            start = text.rfind(secret[:_SHORTEST])
            if start >= 0 and secret.startswith(text[start:]):
                text = text[:start] + HIDDEN
        return text
