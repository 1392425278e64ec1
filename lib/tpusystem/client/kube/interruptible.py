"""Waits that Ctrl-C can end. On Windows, it interrupts neither a read from a socket nor a wait for a lock."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from tpusystem import platforms

_TICK_SECONDS = 0.25

T = TypeVar("T")


def result_of(future: Future[T]) -> T:
    while platforms.WINDOWS and wait([future], _TICK_SECONDS).not_done:
        pass
    return future.result()


def join(thread: threading.Thread) -> None:
    while thread.is_alive():
        thread.join(_TICK_SECONDS)


def items_of(source: Generator[T, None, None]) -> Iterator[T]:
    """Only the main thread hears Ctrl-C, so on Windows it leaves the waiting to other threads."""
    is_main = threading.current_thread() is threading.main_thread()
    return _read_by_threads(source) if platforms.WINDOWS and is_main else source


def _read_by_threads(source: Generator[T, None, None]) -> Iterator[T]:
    def read(item: Future[T]) -> None:
        try:
            item.set_result(next(source))
        except Exception as error:
            item.set_exception(error)

    while True:
        item: Future[T] = Future()
        # An executor's thread would keep the program from exiting until the read returned.
        threading.Thread(target=read, args=(item,), daemon=True).start()
        try:
            yield result_of(item)
        except StopIteration:
            return
        except GeneratorExit:
            source.close()
            raise
