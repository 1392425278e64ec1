"""Turns SIGTERM and SIGHUP into exceptions, so that a command can clean up."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Windows has no SIGHUP.
TERMINATING = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


def interrupting_on_termination() -> AbstractContextManager[None]:
    """SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that a run that is half submitted is withdrawn."""
    return _raising_on_termination(lambda _: KeyboardInterrupt())


def exiting_on_termination() -> AbstractContextManager[None]:
    """For a command in which Ctrl-C means something else. Closing its terminal must still clean up."""
    return _raising_on_termination(lambda number: SystemExit(128 + number))


@contextmanager
def _raising_on_termination(exception_for: Callable[[int], BaseException]) -> Iterator[None]:
    numbers = [n for n in TERMINATING if signal.getsignal(n) is not signal.SIG_IGN]

    def on_termination(number: int, _: object) -> None:
        # Both often come twice, to the process and to its group. The second must not end the clean-up.
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        raise exception_for(number)

    with handling_signals(numbers, on_termination):
        yield


@contextmanager
def handling_signals(numbers: Iterable[signal.Signals], handler: Callable[..., None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
