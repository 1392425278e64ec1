"""What a session raises. Unlike the client's other errors, these carry tracebacks, and so many lines."""

from collections.abc import Sequence
from dataclasses import dataclass

from tpusystem.client.errors import ClusterError
from tpusystem.client.logs.terminal_text import without_control_codes

__all__ = ["RemoteError", "StateLost", "StateLostWarning"]


@dataclass(frozen=True)
class Raised:
    """One exception, with all the processes that raised it."""

    processes: tuple[int, ...]
    name: str
    message: str
    traceback: str


class SessionError(ClusterError):
    def __init__(self, message: str, raised: Sequence[Raised] = ()) -> None:
        super().__init__(without_control_codes(message))
        self.raised = tuple(raised)


class RemoteError(SessionError):
    """The code raised on some hosts, or on all. The session goes on."""


class StateLost(SessionError):
    """The runtime is gone, and all variables with it. The next cell runs in a new one."""


class StateLostWarning(UserWarning):
    """The runtime was lost between cells, and all variables with it."""
