"""A marked log as it is kept in a run's status: compressed, and in base64."""

import base64
import zlib

LARGEST_UNPACKED = 1 << 20


def pack(log: bytes) -> str:
    return base64.b64encode(zlib.compress(log)).decode()


def unpack(data: str) -> bytes:
    """Returns nothing for invalid data, which a run's own programs could have written."""
    try:
        return zlib.decompressobj().decompress(base64.b64decode(data), LARGEST_UNPACKED)
    except (ValueError, zlib.error):
        return b""
