"""Hides a run's secrets in all that leaves the pod."""

import json
import os
from collections.abc import Iterable
from dataclasses import is_dataclass, replace
from enum import Enum
from typing import Any
from urllib.parse import quote

HIDDEN = "***"
# Anything shorter is too common in other text to be searched for.
SHORTEST = 6
# These fields of a report hold an identifier or packed bytes.
_NOT_TEXT = ("uid", "data", "signature", "fingerprint", "checksums", "details")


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
        """Returns any part of a report with the secrets hidden."""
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
