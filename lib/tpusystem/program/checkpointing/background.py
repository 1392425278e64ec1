"""The part of a save that goes on while the program trains."""

import threading
from collections.abc import Callable


class BackgroundWork:
    """One task at a time. Its thread is a daemon, so that a program that has failed waits for no peer."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, task: Callable[[], None]) -> None:
        def work() -> None:
            try:
                task()
            except Exception as error:
                self._error = error

        self.wait()
        self._thread = threading.Thread(target=work, name="tpusystem-checkpoint", daemon=True)
        self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()
        self.raise_if_failed()

    def raise_if_failed(self) -> None:
        if error := self._error:
            self._error = None
            raise error
