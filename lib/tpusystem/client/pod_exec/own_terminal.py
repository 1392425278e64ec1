"""This process's terminal, for commands that hand it to a worker."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tpusystem import platforms
from tpusystem.model.errors import InvalidSpec


def require_terminal_support(what: str, instead: str) -> None:
    if platforms.WINDOWS:
        raise InvalidSpec(
            f"{what} needs a Unix terminal, which Windows does not have. Use WSL, or {instead}."
        )


def window() -> tuple[int, int]:
    size = shutil.get_terminal_size()
    return size.lines, size.columns


@contextmanager
def restoring_the_terminal() -> Iterator[None]:
    if sys.platform == "win32" or platforms.WINDOWS:
        yield
        return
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
    if sys.platform == "win32":
        raise AssertionError("Call require_terminal_support first.")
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
