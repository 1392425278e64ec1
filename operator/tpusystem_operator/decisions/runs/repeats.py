"""Detects an attempt that only repeated the last one's failure, and keeps the run's first failure.

Launches are counted from 1 in each attempt, so a run that saves and resumes can fail twice at the same
launch. Any sign that it got further therefore means that it is not a repeat.
"""

import hashlib
import re
from collections.abc import Sequence

from tpusystem.api.run import RunFailure, RunStatus, TPURun
from tpusystem.model.reports import MESSAGE_LIMIT, OUTPUT_LIMIT, Reason
from tpusystem_operator.decisions.diagnosis import flight_records
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line, as_text
from tpusystem_operator.decisions.state.workers import WorkerState

_EXCEPTION = re.compile(r"exited with code \d+: .")
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_STEP = re.compile(r"(?:step|epoch|iter|iteration|checkpoint|ckpt)\D{0,6}(\d+)", re.IGNORECASE)
_LAST_STEPS = 3


def signature_of(
    run: TPURun, workers: Sequence[WorkerState], verdict: Verdict | None, is_own: bool
) -> str | None:
    """A hash of the failure, or None if another attempt could well end differently."""
    fault = verdict.fault if verdict else None
    is_asked_for = fault and fault.exit_code in (run.spec.restart_on_exit_codes or ())
    if verdict is None or is_asked_for or run.spec.session or _has_got_further(workers):
        return None
    # A worker that has gone without its last report may have saved.
    if not all(worker.report and worker.report.ended for worker in workers):
        return None
    records = [record for record in flight_records.of_each(verdict.culprits or workers) if record.process]
    place = min(((record.process, record.launches) for record in records), default=None)
    if verdict.reason is Reason.TPU_FAULT and place and place[1]:
        # libtpu's messages contain addresses and times, which differ between attempts.
        error = ""
    elif is_own and (place or (fault and _EXCEPTION.match(fault.message))):
        error = _ADDRESS.sub("", fault.message) if fault else ""
    else:
        return None
    steps = _STEP.findall(fault.output)[-_LAST_STEPS:] if fault else []
    numbers = next((sorted(w.report.numbers.items()) for w in workers if w.report and w.report.numbers), [])
    return hashlib.sha256(ascii((verdict.reason.value, place, error, steps, numbers)).encode()).hexdigest()[
        :16
    ]


def is_repeat(status: RunStatus, signature: str | None) -> bool:
    return signature is not None and signature == status.failure_signature


def remember(
    draft: Draft, run: TPURun, workers: Sequence[WorkerState], failure: RunFailure, signature: str | None
) -> None:
    first = draft.status_of(run).first_failure
    if first is None or _has_got_further(workers):
        first = failure.model_copy(update={"stacks": None})
    amend(draft, run, first_failure=first, failure_signature=signature)


def with_its_history(failure: RunFailure, first: RunFailure | None, is_repeated: bool) -> RunFailure:
    """For the failure that ends a run: adds whether it was a repeat, and what the first cause was."""
    parts = [as_text(failure.message, OUTPUT_LIMIT - 2 * MESSAGE_LIMIT)]
    if is_repeated:
        parts.append(
            f"Attempt {failure.attempt} got no further than the one before it and failed in the same way, "
            "so the run is not started again."
        )
    if first and first.attempt < failure.attempt and first.message != failure.message:
        cause = as_line(first.message, MESSAGE_LIMIT)
        parts.append(f"The first cause was {first.reason}, in attempt {first.attempt}: {cause}")
    return failure.model_copy(update={"message": " ".join(parts)}) if parts[1:] else failure


def _has_got_further(workers: Sequence[WorkerState]) -> bool:
    return any(worker.attempt and (worker.attempt.saved or worker.attempt.has_served) for worker in workers)
