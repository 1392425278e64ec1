"""Prints a run's output, and says when the run waits, restarts or ends."""

import itertools
import sys
from collections import deque
from contextlib import closing

from tpusystem.api.run import RunFailure, RunPhase, RunStatus, TPURun
from tpusystem.client.logs.log_lines import Gap, OutputLine
from tpusystem.client.logs.terminal_text import program_output
from tpusystem.client.runs.run import Run
from tpusystem.client.systems.workers import Selection
from tpusystem.model.reports import Reason
from tpusystem_cli.console import terminal
from tpusystem_cli.follow.queue_wait import QueueWait
from tpusystem_cli.follow.run_notices import RunNotices
from tpusystem_cli.views.run import show_evidence

_REMEMBERED_LINES = 256


class RunOutput:
    def __init__(
        self, run: Run, workers: Selection | None, output_to_stderr: bool = False, has_terminal: bool = False
    ) -> None:
        """With `has_terminal`, process 0 writes straight to this terminal, so its lines are not repeated."""
        self._has_terminal = has_terminal
        self._output_pod: str | None = None
        self._run = run
        self._workers = workers
        self._stdout = sys.stderr if output_to_stderr else sys.stdout
        self._streamed: set[tuple[int, str]] = set()
        self._last_lines: deque[int] = deque(maxlen=_REMEMBERED_LINES)
        """Only hashes are kept, because a line can be megabytes long."""
        self._notices = RunNotices()
        self._queue_wait = QueueWait(run)
        self._attempt = 0

    def show(self, follow: bool = True, tail: int | None = None) -> RunStatus:
        """Returns the last status, which with `follow` is the final one."""
        status = RunStatus()
        try:
            with closing(self._run.events(self._workers, follow, tail)) as events:
                for event in events:
                    if isinstance(event, TPURun):
                        status = event.status
                        self._output_pod = status.output_pod
                        self._note_status(status)
                        self._notices.update(event)
                    elif isinstance(event, Gap):
                        terminal.warn(event.message)
                    else:
                        self._print(event)
        finally:
            self._queue_wait.stop()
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
            self._queue_wait.update(status)
            return
        self._queue_wait.stop()
        if not status.finished and status.attempt > max(self._attempt, 1):
            cause = f" {status.failure.message}" if status.failure else ""
            sizes = {record.slices for record in (status.history or ())[-2:]}
            size = f", on {terminal.count(status.slices or 0, 'slice')}" if len(sizes) > 1 else ""
            terminal.note(f"Attempt {status.attempt} of {self._run.name} has started{size}.{cause}")
        self._attempt = status.attempt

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
        # Workers that fail in the same way print the same lines, except for times and ids.
        lines = (failure.output or "").splitlines()
        return 2 * sum(hash((failure.attempt, line)) in self._last_lines for line in lines) > len(lines)
