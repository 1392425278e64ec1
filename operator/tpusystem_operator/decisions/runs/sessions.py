"""How a session differs from other runs: its client can restart it, and one worker's report ends it."""

from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem.model import labels
from tpusystem.model.orders import SessionTerms
from tpusystem.model.reports import MESSAGE_LIMIT
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import Remark, RunReason


def terms(run: TPURun) -> SessionTerms | None:
    session = run.spec.session
    return SessionTerms(**session.model_dump(), owner=run.spec.owner or "") if session else None


def wants_restart(draft: Draft, run: TPURun) -> bool:
    """The request names its attempt, so it is carried out once however long it stays."""
    request = run.metadata.annotations.get(labels.RESTART_REQUEST)
    return run.spec.session is not None and request == str(draft.status_of(run).attempt)


def ending(workers: Sequence[WorkerState]) -> Remark | None:
    attempts = (worker.attempt for worker in workers)
    if cause := next((attempt.session_end for attempt in attempts if attempt and attempt.session_end), None):
        return Remark(RunReason.SESSION_ENDED, f"The session ended, because {as_line(cause, MESSAGE_LIMIT)}.")
    return None
