"""How a submitter's own secrets travel in a run without being readable there.

Every program on a system can read that system's Secret, and every viewer can read a run. So the run holds the
values in encrypted form, the Secret holds the key, and neither is of use alone. The values are sealed
once, with a key of their own, and that key is sealed for each system that may take the run.

The agent has only the standard library, which has no cipher. This is encrypt-then-MAC, with SHAKE-256 as the
keystream and HMAC-SHA-256 as the tag.
"""

import base64
import hashlib
import hmac
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

KEY_BYTES = 32
KEY_PREFIX = "tpusystem.key."
"""The keys' entries in a system's Secret start with this. No variable can have such a name."""

_NONCE_BYTES = 24
_TAG_BYTES = 32
# The values are padded to a multiple of this, so that a run does not show how long a password is.
_BLOCK_BYTES = 128


class BrokenSeal(ValueError):
    """The key or the owner is not the one that it was sealed for, or the text has been changed."""


@dataclass(frozen=True)
class SealedSecrets:
    """A run's own secrets, as one system gets them."""

    names: tuple[str, ...]
    values: str
    key_name: str
    """The entry of the system's Secret that opens `values_key`."""
    values_key: str

    def open(self, system_key: bytes, owner: str) -> dict[str, str]:
        """Raises `BrokenSeal`."""
        values: dict[str, str] = json.loads(_open(_open(system_key, self.values_key, owner), self.values, ""))
        if values.keys() != set(self.names):
            raise BrokenSeal
        return values


def seal_values(values: Mapping[str, str]) -> tuple[str, bytes]:
    """Also returns the new key that opens them."""
    key, text = os.urandom(KEY_BYTES), json.dumps(dict(values)).encode()
    return _seal(key, text + b" " * (-len(text) % _BLOCK_BYTES), ""), key


def seal_key(values_key: bytes, system_key: bytes, owner: str) -> str:
    """It opens only for this owner, so somebody else's copy of the run does not get the values."""
    return _seal(system_key, values_key, owner)


def _seal(key: bytes, data: bytes, context: str) -> str:
    nonce = os.urandom(_NONCE_BYTES)
    body = nonce + _xor_keystream(key, nonce, data)
    return base64.b64encode(_tag(key, context, body) + body).decode()


def _open(key: bytes, sealed: str, context: str) -> bytes:
    try:
        raw = base64.b64decode(sealed)
    except ValueError:
        raise BrokenSeal from None
    tag, body = raw[:_TAG_BYTES], raw[_TAG_BYTES:]
    if not hmac.compare_digest(tag, _tag(key, context, body)):
        raise BrokenSeal
    return _xor_keystream(key, body[:_NONCE_BYTES], body[_NONCE_BYTES:])


def _xor_keystream(key: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(hmac.digest(key, b"stream " + nonce, "sha256")).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(data), "big")


def _tag(key: bytes, context: str, body: bytes) -> bytes:
    return hmac.digest(hmac.digest(key, b"tag " + context.encode(), "sha256"), body, "sha256")
