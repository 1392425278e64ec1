"""What the status of a run that serves says of its Service, and of whether the program is ready."""

from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem.api.serving import Serving
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import Remark, RunReason


def note_service(draft: RunsDraft, run: TPURun, refusal: str | None) -> None:
    assert run.spec.serve
    if refusal:
        queue.fail(draft, run, Remark(RunReason.SERVICE_REFUSED, refusal))
    else:
        amend(draft, run, serving=Serving(address=f"{run.origin.name}:{run.spec.serve.port}"))


def note_readiness(draft: Draft, run: TPURun, workers: Sequence[WorkerState], is_ending: bool) -> None:
    """A leader that has not been heard from, as after the operator's restart, stays as it was."""
    status = draft.status_of(run)
    leader = next((worker for worker in workers if worker.status.pod == status.output_pod), None)
    if status.serving and (is_ending or (leader and leader.report)):
        is_ready = not is_ending and bool(leader and leader.attempt and leader.attempt.ready)
        amend(draft, run, serving=status.serving.model_copy(update={"ready": is_ready}))


def in_words(serving: Serving | None) -> str:
    """Follows the sentence that says where the attempt runs."""
    if serving is None:
        return ""
    return f" It serves at {serving.address}." if serving.ready else " It is not ready for requests."
