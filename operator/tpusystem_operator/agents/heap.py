"""Gives the memory of closed connections back to the system.

Each connection has a buffer of 256 KiB that it hardly touches, so in fresh pages it uses little memory. In
pages that earlier connections freed it counts in full, so memory would grow whenever agents reconnect.
"""

import ctypes
import itertools
import ssl

_CLOSED_UNTIL_TRIM = 100

# Only glibc has it, and only glibc holds on to those pages.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_closed = itertools.count(1)


class TrimsWhenFreed(ssl.SSLObject):
    """Set it as `SSLContext.sslobject_class`."""

    def __del__(self) -> None:
        if _trim and next(_closed) % _CLOSED_UNTIL_TRIM == 0:
            _trim(0)
