"""Stays with a run: prints its output and what becomes of it, and turns its end into an exit code."""

import itertools
import signal
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tpusystem.api.run import RunFailure, RunPhase, RunStatus, TPURun
from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.validation import check_system
from tpusystem.client.logs.following import Gap
from tpusystem.client.logs.pod_log import OutputLine
from tpusystem.client.logs.terminal_text import program_output
from tpusystem.client.runs.run import Run
from tpusystem.client.systems.lifecycle import UNSEEN_SECONDS
from tpusystem.client.systems.workers import Selection
from tpusystem.model.reports import Reason
from tpusystem_cli.console import terminal
from tpusystem_cli.follow.run_notices import RunNews
from tpusystem_cli.views.run import show_evidence

INTERRUPTED = 128 + signal.SIGINT
# Nearly every run is queued for an instant, which is not worth a line.
_NOTICEABLE_WAIT_SECONDS = 1
# Its place in the queue changes with no change to the run.
_QUEUE_POLL_SECONDS = 20
_REMEMBERED_LINES = 256


def exit_code(status: RunStatus) -> int:
    if status.phase is RunPhase.SUCCEEDED:
        return 0
    code = (status.exit_code or 0) % 256
    return code or (INTERRUPTED if status.phase is RunPhase.CANCELLED else 1)


def select_workers(text: str | None, system: Mapping[str, Any] | None) -> Selection | None:
    """Reads --workers, and checks it against the system's spec if there still is one."""
    if text is None:
        return None
    selection = Selection.parse(text)
    if system:
        spec = SystemSpec.model_validate(system)
        selection.check(spec.slices, check_system(spec).hosts)
    return selection


class Attachment:
    def __init__(
        self, run: Run, workers: Selection | None, output_to_stderr: bool = False, has_terminal: bool = False
    ) -> None:
        """`has_terminal`: process 0 writes straight to this one."""
        self._has_terminal = has_terminal
        self._output_pod: str | None = None
        self._run = run
        self._workers = workers
        self._stdout = sys.stderr if output_to_stderr else sys.stdout
        self._streamed: set[tuple[int, str]] = set()
        self._last_lines: deque[int] = deque(maxlen=_REMEMBERED_LINES)
        """Their hashes, because a line can be megabytes long."""
        self._news = RunNews()
        self._waiting: threading.Timer | None = None
        self._timing = threading.Lock()
        self._queued = RunStatus()
        self._said = ""
        self._is_polling = False
        self._attempt = 0

    def show(self, follow: bool = True) -> RunStatus:
        """Returns the last status, which with `follow` is the final one."""
        status = RunStatus()
        try:
            with closing(self._run.events(self._workers, follow)) as events:
                for event in events:
                    if isinstance(event, TPURun):
                        status = event.status
                        self._output_pod = status.output_pod
                        self._note_status(status)
                        self._news.tell(event)
                    elif isinstance(event, Gap):
                        terminal.warn(event.message)
                    else:
                        self._print(event)
        finally:
            self._stop_waiting()
        if status.finished:
            self._note_end(status)
        elif status.phase is not RunPhase.RUNNING:
            terminal.note(self._run.explain(status))
        return status

    def _print(self, lines: list[OutputLine]) -> None:
        self._streamed.add((lines[-1].attempt, lines[-1].pod))
        self._last_lines.extend(hash((line.attempt, line.text)) for line in lines[-_REMEMBERED_LINES:])
        for is_error, group in itertools.groupby(lines, lambda line: line.is_error):
            stream = sys.stderr if is_error else self._stdout
            for line in group:
                if (
                    self._has_terminal
                    and not is_error
                    and (line.worker is None or line.pod == self._output_pod)
                ):
                    continue
                prefix = "" if line.worker is None else f"[{line.worker}] "
                stream.write(f"{prefix}{program_output(line.text, stream)}\n")
            stream.flush()

    def _note_status(self, status: RunStatus) -> None:
        if status.phase in (None, RunPhase.QUEUED):
            self._announce_wait(status)
            return
        self._stop_waiting()
        if not status.finished and status.attempt > max(self._attempt, 1):
            cause = f" {status.failure.message}" if status.failure else ""
            sizes = {record.slices for record in (status.history or ())[-2:]}
            size = f", on {terminal.count(status.slices or 0, 'slice')}" if len(sizes) > 1 else ""
            terminal.note(f"Attempt {status.attempt} of {self._run.name} has started{size}.{cause}")
        self._attempt = status.attempt

    def _announce_wait(self, status: RunStatus) -> None:
        """Says the latest reason, at most once a second."""
        if status.phase and not self._queued.phase:
            self._stop_waiting()
        self._queued = status
        with self._timing:
            if self._waiting is None or self._is_polling or not self._waiting.is_alive():
                self._say_why_after(_NOTICEABLE_WAIT_SECONDS if status.phase else UNSEEN_SECONDS)

    def _say_why_after(self, seconds: float, is_polling: bool = False) -> None:
        if self._waiting:
            self._waiting.cancel()
        self._waiting, self._is_polling = threading.Timer(seconds, self._say_why_waiting), is_polling
        self._waiting.daemon = True
        self._waiting.start()

    def _say_why_waiting(self) -> None:
        explained = None
        # Explaining takes a request, during which the status may change or the wait may end.
        while explained is not self._queued:
            explained = self._queued
            reason = self._run.explain(explained)
        with self._timing:
            if self._waiting is not threading.current_thread():
                return
            if reason != self._said:
                self._said = reason
                terminal.note(reason)
            if self._queued.reason == "Behind":
                self._say_why_after(_QUEUE_POLL_SECONDS, is_polling=True)

    def _stop_waiting(self) -> None:
        with self._timing:
            if self._waiting:
                self._waiting.cancel()
            self._waiting, self._said = None, ""

    def _note_end(self, status: RunStatus) -> None:
        if status.phase is RunPhase.CANCELLED:
            terminal.note(f"TPURun {self._run.name} was cancelled.")
        elif status.phase is RunPhase.FAILED:
            if failure := status.failure:
                show_evidence(failure, terminal.note, with_output=not self._was_streamed(failure))
            terminal.error(f"TPURun {self._run.name} failed. {status.message or status.reason}")

    def _was_streamed(self, failure: RunFailure) -> bool:
        if failure.reason == Reason.TPU_FAULT:
            return False  # It quotes libtpu's log, which no worker need have printed.
        author = failure.output_from.pod if failure.output_from else failure.pod
        if (failure.attempt, author) in self._streamed:
            return True
        if author and author == failure.pod:
            return False
        # Workers that fail alike print the same, but for times and ids.
        lines = (failure.output or "").splitlines()
        return 2 * sum(hash((failure.attempt, line)) in self._last_lines for line in lines) > len(lines)
