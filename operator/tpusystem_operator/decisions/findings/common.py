"""What all findings share: the workers' observations, and the making of one."""

from collections.abc import Sequence

from tpusystem.api.watching import Finding
from tpusystem.model.findings import FindingReason
from tpusystem.model.observations import Observations
from tpusystem.model.reports import MESSAGE_LIMIT
from tpusystem_operator.decisions.diagnosis.blame import MOST_CULPRITS
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState

_NOTHING = Observations()


def observed(worker: WorkerState) -> Observations:
    return (worker.report and worker.report.observations) or _NOTHING


def finding(
    reason: FindingReason, message: str, culprits: Sequence[WorkerState] = (), launch: int | None = None
) -> Finding:
    return Finding(
        reason=reason.value,
        message=as_line(message, MESSAGE_LIMIT),
        culprits=tuple(worker.culprit for worker in culprits[:MOST_CULPRITS]),
        launch=launch,
    )


def in_a_sentence(name: str) -> str:
    """Workers' names are written for a sentence's start."""
    return name[:1].lower() + name[1:]
