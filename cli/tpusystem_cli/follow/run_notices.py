"""Prints a followed run's warnings, its findings and its diagnosis, as they come and go."""

from contextlib import suppress

from tpusystem.api.run import RunPhase, Stdin, TPURun
from tpusystem.api.watching import Diagnosis
from tpusystem.client.diagnostics.explanation import is_stopping, warning_lines
from tpusystem.model.commands import python_command
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.findings import FindingReason
from tpusystem.model.reports import Reason
from tpusystem_cli.console import terminal
from tpusystem_cli.views import findings

_EXPLAINED_BY = {
    Reason.OUT_OF_MEMORY.value: FindingReason.MEMORY_GROWING.value,
    Reason.OUT_OF_DISK.value: FindingReason.DISK_FILLING.value,
}


class RunNotices:
    def __init__(self) -> None:
        self._warnings: set[str] = set()
        self._findings: dict[object, str] = {}
        self._diagnosis: Diagnosis | None = None
        self._attempt = 0
        self._pause: str | None = None
        self._has_suggested = False
        self._is_ready = False

    def update(self, run: TPURun) -> None:
        for line in warning_lines(run.status.warning):
            if line not in self._warnings:
                self._warnings.add(line)
                terminal.warn(terminal.one_line(line))
        self._update_findings(run)
        self._update_diagnosis(run)
        self._suggest_priming(run)
        self._update_service(run)
        pause = run.status.message if run.status.reason == "Paused" else None
        # If the paused worker has the user's terminal, the user already sees the debugger.
        is_at_the_debugger = run.spec.stdin is Stdin.TERMINAL and all(
            one.pod == run.status.output_pod for one in run.status.paused or ()
        )
        if pause and pause != self._pause and not is_at_the_debugger:
            terminal.note(terminal.one_line(pause))
        self._pause = pause

    def _update_findings(self, run: TPURun) -> None:
        """A message's figures change. It is repeated only if it explains the failure that has come."""
        status = run.status
        for finding in status.findings or ():
            told = self._findings.get(finding.identity)
            explains = status.failure and _EXPLAINED_BY.get(status.failure.reason) == finding.reason
            # One that ends the run is in the failure's message.
            is_fatal = finding.reason in (run.spec.fail_on_findings or ())
            if not is_fatal and (told is None or (explains and status.finished and told != finding.message)):
                self._findings[finding.identity] = finding.message
                terminal.warn(terminal.one_line(findings.line_of(finding)))

    def _update_service(self, run: TPURun) -> None:
        serving, was_ready = run.status.serving, self._is_ready
        self._is_ready = serving is not None and serving.ready
        if serving and run.spec.serve and self._is_ready and not was_ready:
            forward = f"kubectl tpu port-forward {run.metadata.name} {run.spec.serve.port}"
            terminal.note(f"It serves at {serving.address} in its namespace. To call it from here: {forward}")

    def _suggest_priming(self, run: TPURun) -> None:
        if not (seconds := run.status.import_seconds) or self._has_suggested or run.spec.session:
            return
        self._has_suggested = True
        with suppress(InvalidSpec):
            python_command(run.spec.command)
            terminal.note(
                f"This run spent {seconds} s on importing packages. With --primed, each run after the first "
                "finds them imported."
            )

    def _update_diagnosis(self, run: TPURun) -> None:
        status, name = run.status, run.metadata.name
        # When an attempt ends its diagnosis is cleared, which does not mean that the run has recovered.
        if status.phase is not RunPhase.RUNNING or is_stopping(status) or run.spec.cancel:
            return
        told = self._diagnosis if status.attempt == self._attempt else None
        self._diagnosis, self._attempt = status.diagnosis, status.attempt
        if (new := status.diagnosis) and (told is None or _identity(told) != _identity(new)):
            advice = f"`kubectl tpu {'why' if new.stacks else 'top'} {name}` shows more."
            terminal.warn(terminal.one_line(f"{new.reason}: {new.message} {advice}"))
        elif told and not new:
            terminal.note(terminal.one_line(f"{told.reason} no longer holds: {name} has moved on."))


def _identity(diagnosis: Diagnosis) -> tuple[str, set[tuple[int, int]]]:
    """The message is left out, because it counts seconds and so changes all the time."""
    return diagnosis.reason, {(culprit.slice, culprit.worker) for culprit in diagnosis.culprits}
