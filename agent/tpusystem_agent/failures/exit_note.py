"""What is known of how one process of a run is ending. A wrapper may hide its exit code."""

from typing import NamedTuple

from tpusystem_agent.ipc.events import ENDED, RUNNING


class Note(NamedTuple):
    pid: int
    program: str
    joined: bool
    """It has joined its peers or opened the chips. If not, it has only imported JAX, or could not start."""
    stage: str = RUNNING
    status: int = 0
    """The exit code, or minus the signal, as soon as it is known."""
    error: str = ""
    unfinished: str = ""
    """Says what the process left behind that may have had work to do."""
    time: float = 0
    """Of the latest news, in seconds since the host booted."""

    def has_failed(self, is_alive: bool) -> bool:
        return bool(self.status or self.unfinished) or (not is_alive and self.stage != ENDED)
