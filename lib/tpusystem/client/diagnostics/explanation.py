"""The answer to `why`, in one shape whether it comes from the workers or from status."""

from tpusystem.api.common import Culprit, Model, StackGroup, Timestamp
from tpusystem.api.run import RunFailure, RunPhase, RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import Failure, Phase
from tpusystem.api.watching import Finding, Survey
from tpusystem.client.systems.status import UNSEEN, main_condition
from tpusystem.model.reports import Reason


class Explanation(Model):
    system: str
    run: str | None = None
    phase: str | None = None
    """The run's phase, or the system's when there is no run."""
    reason: str | None = None
    """The reason for the diagnosis, the failure, the wait or the end. None when nothing was found."""
    message: str
    culprits: tuple[Culprit, ...] = ()
    since: Timestamp | None = None
    launch: int | None = None
    place: str | None = None
    stacks: tuple[StackGroup, ...] = ()
    output: str | None = None
    """The end of one worker's output, after a failure."""
    output_from: Culprit | None = None
    """The worker that printed `output`. It need not be a culprit."""
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    surveyed: bool = False
    """True when the workers were asked for this answer, and False when it was read from status."""


def from_survey(system: str, survey: Survey, status: RunStatus | None) -> Explanation:
    """`status` belongs to the run that the survey is about."""
    found = survey.diagnosis.model_dump(exclude_none=True) if survey.diagnosis else {}
    return Explanation.model_validate(
        {
            "system": system,
            "run": survey.run,
            "phase": RunPhase.RUNNING.value if survey.run else Phase.READY.value,
            "message": survey.message,
            "warnings": warning_lines(survey.warning, status.warning if status else None),
            "findings": survey.findings or (),
            "surveyed": True,
            **found,
        }
    )


def from_run(run: TPURun) -> Explanation:
    status, failure = run.status, run.status.failure
    found: dict[str, object] = {}
    earlier = None
    if failure and _explains(failure, status):
        found = failure.model_dump(
            include={"reason", "launch", "place", "stacks", "output", "output_from"}, exclude_none=True
        )
        found["culprits"] = failure.culprits
    elif status.diagnosis and status.phase is RunPhase.RUNNING:
        found = status.diagnosis.model_dump(exclude_none=True)
    elif failure and (not status.finished or failure.attempt < status.attempt):
        earlier = (
            f"Attempt {failure.attempt} ended with {failure.reason}. {' '.join(failure.message.split())}"
        )
    return Explanation.model_validate(
        {
            "system": run.system,
            "run": run.metadata.name,
            "phase": status.phase and status.phase.value,
            "reason": status.reason,
            "message": status.message or status.reason or UNSEEN,
            "findings": status.findings or (),
            "warnings": warning_lines(earlier, *warnings_in(status)),
            **found,
        }
    )


def from_system(system: TPUSystem) -> Explanation:
    status, condition = system.status, main_condition(system)
    if not (status.phase and condition):
        return Explanation(system=system.metadata.name, message=UNSEEN)
    failure = status.last_failure if status.phase in (Phase.RECOVERING, Phase.FAILED) else None
    return Explanation(
        system=system.metadata.name,
        phase=status.phase.value,
        reason=condition.reason,
        message=condition.message or condition.reason,
        culprits=failure.culprits if failure else (),
        output=failure.output if failure else None,
        output_from=author_of_output(failure) if failure else None,
    )


def author_of_output(failure: Failure) -> Culprit | None:
    """After a TPU fault this is unknown, because libtpu may blame one host in another host's output."""
    is_known = failure.output and failure.culprits and failure.reason != Reason.TPU_FAULT
    return failure.culprits[0] if is_known else None


def warning_lines(*texts: str | None) -> tuple[str, ...]:
    """Splits the texts into lines, and drops repeated ones."""
    return tuple(dict.fromkeys(line for text in texts for line in (text or "").split("\n") if line.strip()))


def warnings_in(status: RunStatus) -> tuple[str, ...]:
    return warning_lines(status.warning, status.lost_outputs, status.retained)


def is_stopping(status: RunStatus) -> bool:
    """Whether a running attempt has failed, and its workers are being stopped."""
    failed = status.failure is not None and status.failure.attempt == status.attempt
    return status.phase is RunPhase.RUNNING and (failed or status.reason == "Stopping")


def _explains(failure: RunFailure, status: RunStatus) -> bool:
    """Whether the failure is the cause of the present state. Status keeps it after the run recovers."""
    return failure.attempt == status.attempt and (status.reason == failure.reason or is_stopping(status))
