"""Standard input and output, for commands that pass a worker's through."""

import codecs
import os
import sys
from contextlib import suppress

from tpusystem import platforms
from tpusystem.api.run import Stdin
from tpusystem.client.logs.terminal_text import program_output
from tpusystem.client.pod_exec.own_terminal import require_terminal_support
from tpusystem_cli.console import terminal


class Passthrough:
    """A pipe gets the bytes unchanged. A terminal gets text whose control sequences are made harmless."""

    def __init__(self) -> None:
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    def __call__(self, data: bytes, is_error: bool) -> None:
        stream = sys.stderr if is_error else sys.stdout
        if stream.isatty():
            stream.write(program_output(self._decoders[is_error].decode(data), stream))
        else:
            stream.flush()
            stream.buffer.write(data)
        stream.flush()


def stdin_kind() -> Stdin:
    if not (os.isatty(0) and sys.stdout.isatty()):
        return Stdin.PIPE
    require_terminal_support("Typing into a run with -i", "pipe its input in")
    return Stdin.TERMINAL


def warn_of_unread_input() -> None:
    """Scripts and CI often leave an empty pipe there, so only one with something in it counts."""
    if sys.platform == "win32" or platforms.WINDOWS:
        return
    with suppress(OSError):
        import fcntl
        import termios

        if not os.isatty(0) and int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            terminal.warn("The command does not get what you have piped in. Add -i for that.")
