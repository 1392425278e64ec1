"""Gives the memory of closed connections back to the system.

Each connection has a buffer of 256 KiB that it hardly touches, which costs nothing in fresh pages. In pages
that earlier connections have freed it costs in full, so each generation of agents would add to the last.
"""

import ctypes
import itertools
import ssl

_CLOSED_UNTIL_TRIM = 100

# Only glibc has it, and only glibc holds on to those pages.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_closed = itertools.count(1)


class TrimsWhenFreed(ssl.SSLObject):
    """For `SSLContext.sslobject_class`."""

    def __del__(self) -> None:
        if _trim and next(_closed) % _CLOSED_UNTIL_TRIM == 0:
            _trim(0)
