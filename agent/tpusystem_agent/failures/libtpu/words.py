"""The words with which libtpu ends a slice's session. They come from users' reports and Google's guides."""

import re
from dataclasses import dataclass
from enum import Enum

_HOST_LIMIT = 253


class Cause(Enum):
    """They are in order of precedence, because each cause also makes libtpu log the later ones' words."""

    CHIPS = re.compile(
        r"SLICE_FAILURE_(CHIP_DRIVER|INIT)_ERROR|chips having zero as chip id"
        r"|FATAL ERROR !+ observed errors are: \[[^\]]*HARDWARE|HBM ECC uncorrectable error"
        r"|Fatal TPU PCIe bus error|START_SESSION failed|SDC event :: OUTPUT data checksum does not match"
    )
    SOFTWARE = re.compile(r"SLICE_FAILURE_SW_INJECT_ERROR|detected error injected from worker")
    PEER = re.compile(
        r"SLICE_FAILURE_[A-Z]|TPU session error from worker|Session manager lost connection from worker"
        r"|anomalous TPU ?worker process|Wait timeout on sflag"
    )


_NAMES_A_HOST = [
    re.compile(rf"{words}(?: with address)?:? +(\S+)")
    for words in (
        "TPU session error from worker",
        "error injected from worker",
        "lost connection from worker",
    )
]
_SCHEME = re.compile(r"^(?:\w+://[^/]*/(?=.)|\w+://|ipv[46]:|dns:(?=.*:))")
_HOST_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?", re.ASCII)
_IPV6 = re.compile(r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]+")


@dataclass(frozen=True)
class SessionFailure:
    cause: Cause
    lines: tuple[str, ...]
    """The one that gives the cause, and the one that names a host if that is another."""
    address: str | None


def find(text: str) -> SessionFailure | None:
    lines = [line.strip() for line in text.splitlines()]
    for cause in Cause:
        if said := next(filter(cause.value.search, lines), None):
            for pattern in _NAMES_A_HOST:
                for match in filter(None, map(pattern.search, lines)):
                    if host := _host_of(match[1]):
                        return SessionFailure(cause, tuple(dict.fromkeys([said, match.string])), host)
            return SessionFailure(cause, (said,), None)
    return None


def _host_of(target: str) -> str | None:
    """The host of a gRPC target, which may have a sentence's punctuation around it."""
    target = _SCHEME.sub("", target.strip("\"'()<>.,;").rstrip(":"))
    target = target.replace("%5B", "[").replace("%5D", "]")
    if target.startswith("["):
        host = target[1:].partition("]")[0].partition("%")[0]
    elif target.count(":") > 1:
        host = _without_port(target)
    else:
        host = target.partition(":")[0].rstrip(".")
    is_host = len(host) <= _HOST_LIMIT and (_IPV6.fullmatch(host) or _HOST_NAME.fullmatch(host))
    return host if is_host else None


def _without_port(ipv6: str) -> str:
    """With no brackets a port looks like a last group, but libtpu always gives one."""
    host, _, port = ipv6.rpartition(":")
    is_whole = not host.endswith(":") and ("::" in host or host.count(":") == 7)
    return host if is_whole and port.isdecimal() and len(port) > 3 else ipv6
