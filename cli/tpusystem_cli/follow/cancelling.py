"""What Ctrl-C and SIGTERM do while a command follows a run."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tpusystem.client.errors import ClusterError
from tpusystem.client.runs.run import Run
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem_cli.console import terminal
from tpusystem_cli.console.interrupts import handling_signals

_PIPE_CLOSED = 141


@contextmanager
def cancelling_on_interrupt(run: Run | RunSet, follow_command: str | None = None) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM cancels the run. A second one, or a closed pipe, stops following it."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def cancel() -> None:
        try:
            run.cancel()
            terminal.note(f"Cancelling {run.name}. Press Ctrl-C again to stop waiting for that.")
        except ClusterError as error:
            terminal.error(f"{run.name} could not be cancelled. {error}")

    # The handler may interrupt a write or a request, so it leaves both to a thread.
    canceller = threading.Thread(target=cancel)

    def on_interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        canceller.start()

    try:
        with handling_signals(numbers, on_interrupt):
            yield
    except (KeyboardInterrupt, BrokenPipeError) as cause:
        with suppress(BrokenPipeError):
            follow_command = follow_command or f"kubectl tpu logs -f {run.name}"
            terminal.note(f"Detached from {run.name}. To go back: {follow_command}")
        if isinstance(cause, BrokenPipeError):
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_PIPE_CLOSED)
        raise
