"""Says when the supervisor must end a session, because the session's own process has failed to."""

import time

from tpusystem.model.orders import SessionTerms

_EXIT_SECONDS = 10
_MARGIN_SECONDS = 30


class SessionTimer:
    def __init__(self, terms: SessionTerms, takes_the_client: bool) -> None:
        self.clients = 0
        self._terms = terms
        self._takes_the_client = takes_the_client
        self._attended_at = self._open_at = time.monotonic()

    def overdue_end(self, announced_end: str | None, has_started: bool) -> str | None:
        """Why the session is over, once its process should have exited. Call it every second."""
        now, patience = time.monotonic(), self._terms.reconnect_seconds
        if announced_end:
            return announced_end if now > self._open_at + _EXIT_SECONDS else None
        self._open_at = now
        if self.clients or not (has_started and self._takes_the_client):
            self._attended_at = now
        is_abandoned = now > self._attended_at + patience + _MARGIN_SECONDS
        return f"its client had been away for {patience} s" if is_abandoned else None
