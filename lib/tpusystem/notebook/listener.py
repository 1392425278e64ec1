"""Shows a session's output and notices in a notebook."""

import secrets
import sys
from abc import ABC, abstractmethod

from tpusystem.client.logs.terminal_text import program_output
from tpusystem.client.session.listener import Display, Listener
from tpusystem.notebook.harmless_output import harmless


class NotebookListener(Listener, ABC):
    def __init__(self) -> None:
        super().__init__()
        self._status_id: str | None = None
        self._was_error = False

    @abstractmethod
    def publish(self, display: Display) -> None: ...

    def begin_cell(self) -> None:
        self._status_id = None

    def output(self, text: str, is_error: bool) -> None:
        """The kernel's streams gather text for a moment, which keeps a flood within Jupyter's limits."""
        if is_error != self._was_error:
            self.flush()
        self._was_error = is_error
        stream = sys.stderr if is_error else sys.stdout
        stream.write(program_output(text, stream))

    def display(self, display: Display) -> None:
        self.flush()
        self.publish(harmless(display))

    def waiting(self, message: str) -> None:
        """Shows one status line, which each new message replaces."""
        is_update, self._status_id = bool(self._status_id), self._status_id or secrets.token_hex(8)
        self.display(Display({"text/plain": message}, {}, display_id=self._status_id, is_update=is_update))

    def state_lost(self, message: str) -> None:
        self.notice(message)

    def flush(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
