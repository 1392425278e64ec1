"""Says why a run is waiting, once the wait is long enough to notice."""

import threading

from tpusystem.api.run import RunStatus
from tpusystem.client.runs.run import Run
from tpusystem.client.systems.status import UNSEEN_SECONDS
from tpusystem_cli.console import terminal

# Nearly every run is queued for an instant, which is not worth a line.
_NOTICEABLE_WAIT_SECONDS = 1
# A run's place in the queue changes without any change to the run, so a watch does not show it.
_QUEUE_POLL_SECONDS = 20


class QueueWait:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._is_polling = False
        self._status = RunStatus()
        self._said = ""

    def update(self, status: RunStatus) -> None:
        """Takes a status of the waiting run. The latest reason is printed at most once a second."""
        if status.phase and not self._status.phase:
            self.stop()
        self._status = status
        with self._lock:
            if self._timer is None or self._is_polling or not self._timer.is_alive():
                self._say_why_after(_NOTICEABLE_WAIT_SECONDS if status.phase else UNSEEN_SECONDS)

    def _say_why_after(self, seconds: float, is_polling: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._is_polling = threading.Timer(seconds, self._say_why_waiting), is_polling
        self._timer.daemon = True
        self._timer.start()

    def _say_why_waiting(self) -> None:
        explained = None
        # Explaining takes a request, during which the status may change or the wait may end.
        while explained is not self._status:
            explained = self._status
            reason = self._run.explain(explained)
        with self._lock:
            if self._timer is not threading.current_thread():
                return
            if reason != self._said:
                self._said = reason
                terminal.note(reason)
            if self._status.reason == "Behind":
                self._say_why_after(_QUEUE_POLL_SECONDS, is_polling=True)

    def stop(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer, self._said = None, ""
