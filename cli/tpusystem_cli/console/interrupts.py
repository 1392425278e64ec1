"""What Ctrl-C and SIGTERM do while a command submits a run, and while it stays with one."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from tpusystem.client.errors import ClusterError
from tpusystem.client.runs.run import Run
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem_cli.console import terminal

_PIPE_CLOSED = 141


def interrupting_on_termination() -> AbstractContextManager[None]:
    """SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that a run that is half submitted is withdrawn."""
    return _raising_on_termination(lambda _: KeyboardInterrupt())


def exiting_on_termination() -> AbstractContextManager[None]:
    """For a command in which Ctrl-C means something else. Closing its terminal must still clean up."""
    return _raising_on_termination(lambda number: SystemExit(128 + number))


@contextmanager
def _raising_on_termination(exception_for: Callable[[int], BaseException]) -> Iterator[None]:
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN]

    def on_termination(number: int, _: object) -> None:
        # Both often come twice, to the process and to its group. The second must not end the clean-up.
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        raise exception_for(number)

    with _handling(numbers, on_termination):
        yield


@contextmanager
def cancelling_on_interrupt(run: Run | RunSet, way_back: str | None = None) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM cancels the run and listens on. A second, or a closed pipe, detaches."""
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
        with _handling(numbers, on_interrupt):
            yield
    except (KeyboardInterrupt, BrokenPipeError) as cause:
        with suppress(BrokenPipeError):
            way_back = way_back or f"kubectl tpu logs -f {run.name}"
            terminal.note(f"Detached from {run.name}. To go back: {way_back}")
        if isinstance(cause, BrokenPipeError):
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_PIPE_CLOSED)
        raise


@contextmanager
def _handling(numbers: Iterable[signal.Signals], handler: Callable[..., None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
