"""Receives a session's output and notices, and prints them. Notebooks use a subclass."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpusystem.client.logs.terminal_text import program_output, without_control_codes
from tpusystem.client.session.errors import StateLostWarning


@dataclass(frozen=True)
class Display:
    data: dict[str, Any]
    """The content, by MIME type."""
    metadata: dict[str, Any]
    is_result: bool = False
    display_id: str | None = None
    is_update: bool = False


class Listener:
    def __init__(self, progress: Callable[[str], None] | None = None) -> None:
        self._progress = progress

    def output(self, text: str, is_error: bool) -> None:
        stream = sys.stderr if is_error else sys.stdout
        print(program_output(text, stream), end="", file=stream, flush=True)

    def display(self, display: Display) -> None:
        self.output(f"{display.data.get('text/plain', '')}\n", is_error=False)

    def clear(self, wait: bool) -> None:
        """Does nothing, because printed text cannot be taken back."""

    def waiting(self, message: str) -> None:
        if self._progress:
            self._progress(without_control_codes(message))

    def connected(self, message: str) -> None:
        self.waiting(message)

    def notice(self, message: str) -> None:
        self.output(f"{message}\n", is_error=True)

    def state_lost(self, message: str) -> None:
        # Without a registry, Python shows the warning every time.
        warnings.warn_explicit(without_control_codes(message), StateLostWarning, "<session>", 0)
