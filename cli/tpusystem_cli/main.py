"""The entry point of `tpusystem` and `kubectl tpu`. It is ready for Ctrl-C before it imports the rest."""

import gc
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_INTERRUPTED = 128 + signal.SIGINT


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """For imports, which leave nothing to clean up, and may print or replace a `KeyboardInterrupt`."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def main() -> None:
    # Imports make many objects and almost no garbage, so frequent collections only slow the start.
    gc.set_threshold(200_000)
    try:
        with exiting_on_interrupt():
            from tpusystem_cli.app import run_command_line
        run_command_line()
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None


if __name__ == "__main__":
    main()
