import signal
import threading

import pytest

from tpusystem import platforms
from tpusystem.client.kube import interruptible


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(platforms, "WINDOWS", True)


def test_items_and_errors_come_through_and_closing_reaches_the_source():
    def source(ended):
        try:
            yield 1
            raise OSError("lost")
        finally:
            ended.append(True)

    assert list(interruptible.items_of(number for number in (1, 2))) == [1, 2]
    with pytest.raises(OSError, match="lost"):
        list(interruptible.items_of(source([])))
    items = interruptible.items_of(kept := source(ended := []))
    next(items)
    items.close()
    assert ended and kept.gi_frame is None


def test_ctrl_c_ends_a_wait_that_no_signal_wakes():
    released = threading.Event()

    def source():
        # As on Windows, the signal goes to another thread, so the main thread's wait is not interrupted.
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        yield released.wait()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            next(interruptible.items_of(source()))
    finally:
        signal.signal(signal.SIGINT, before)
        released.set()
