"""Connects a channel to this side's input and output, and perhaps to its terminal."""

import os
import select
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tpusystem.remote.frames import CHUNK_BYTES, WINDOW, FrameKind, Stream, read_message, write_all

Input = bytes | int
"""What to send, or the descriptor to read it from."""
Write = Callable[[bytes, bool], None]
"""Is called with output, and with whether that went to standard error."""

_POLL_SECONDS = 0.1


def window() -> tuple[int, int]:
    size = shutil.get_terminal_size()
    return size.lines, size.columns


def to_own_output(data: bytes, is_error: bool) -> None:
    write_all(2 if is_error else 1, data)


@contextmanager
def restoring_the_terminal() -> Iterator[None]:
    import termios

    before = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal has gone.
            if before and before != termios.tcgetattr(0):
                termios.tcsetattr(0, termios.TCSADRAIN, before)


@contextmanager
def raw_terminal(is_shared: bool = False) -> Iterator[None]:
    """Passes every key to the remote side. With `is_shared`, this side can still print lines."""
    import termios
    import tty

    before = termios.tcgetattr(0)
    with restoring_the_terminal():
        tty.setraw(0, termios.TCSADRAIN)
        if is_shared:
            modes = termios.tcgetattr(0)
            modes[tty.OFLAG] = before[tty.OFLAG]
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
        yield


class Relay:
    def __init__(self, stream: Stream, source: Input, write: Write, sends_window: bool = False) -> None:
        self.input_has_ended = False
        self._stream = stream
        self._source = source
        self._write = write
        self._sends_window = sends_window
        self._over = threading.Event()

    def run(self) -> int | None:
        """Relays until the other side ends. Returns its exit code, if it is a command."""
        threading.Thread(target=self._feed, daemon=True).start()
        try:
            while True:
                kind, data = self._stream.receive()
                if kind is FrameKind.END:
                    return None
                if kind is FrameKind.MESSAGE:
                    return int(read_message(data)["exit_code"])
                self._write(data, kind is FrameKind.ERROR_OUTPUT)
        finally:
            self._over.set()

    def _feed(self) -> None:
        with suppress(EOFError):
            for chunk in self._chunks():
                self._stream.send(FrameKind.DATA, chunk)
            if not self._over.is_set():
                self.input_has_ended = True
                self._stream.send(FrameKind.END)

    def _chunks(self) -> Iterator[bytes]:
        source, size = self._source, None
        if isinstance(source, bytes):
            yield from (source[start : start + CHUNK_BYTES] for start in range(0, len(source), CHUNK_BYTES))
            return
        # A read that blocked would take a line that is meant for whatever comes after this.
        while not self._over.is_set():
            if self._sends_window and size != (size := window()):
                self._stream.send(FrameKind.WINDOW, WINDOW.pack(*window()))
            try:
                if not select.select([source], [], [], _POLL_SECONDS)[0] or self._over.is_set():
                    continue
                chunk = os.read(source, CHUNK_BYTES)
            except OSError:
                return
            if not chunk:
                return
            yield chunk
