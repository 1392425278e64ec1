"""The agent's side of a session. It ends one whose own process is too stuck to do so."""

import time
from pathlib import Path

from tpusystem.model.orders import SessionTerms
from tpusystem_agent.ipc import notices

_EXIT_SECONDS = 10
_MARGIN_SECONDS = 30


class SessionTimer:
    def __init__(self, terms: SessionTerms, folder: Path, takes_the_client: bool) -> None:
        self.clients = 0
        self._terms = terms
        self._folder = folder
        self._takes_the_client = takes_the_client
        self._attended_at = self._open_at = time.monotonic()

    def end(self) -> str | None:
        """Why the session has ended, if it has."""
        return notices.read(self._folder, notices.SESSION_ENDED) or None

    def overdue_end(self, has_started: bool) -> str | None:
        """The same, once its process should have exited. Ask every second."""
        now, patience = time.monotonic(), self._terms.reconnect_seconds
        if cause := self.end():
            return cause if now > self._open_at + _EXIT_SECONDS else None
        self._open_at = now
        if self.clients or not (has_started and self._takes_the_client):
            self._attended_at = now
        is_abandoned = now > self._attended_at + patience + _MARGIN_SECONDS
        return f"its client had been away for {patience} s" if is_abandoned else None
