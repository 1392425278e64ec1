"""Supervises the epoch that is under way, for the members and for a spare alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tpusystem_operator.decisions.diagnosis import postmortem
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.epochs import ending
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import Remark, SystemReason

_Draft = TypeVar("_Draft", bound=Draft)


def supervise(
    draft: _Draft,
    workers: Sequence[WorkerState],
    advance: Callable[[_Draft, Sequence[WorkerState], Verdict | None], SystemProgress],
) -> SystemProgress:
    """`advance` is the step for an epoch that has not been told to stop. It may tell it to."""
    draft.memory = draft.memory.for_epoch(draft.status.epoch)
    if not draft.deadlines.agents_are_back:
        # Until all agents have reported what happened meanwhile, any verdict or outcome would be a guess.
        message = "Waiting for the agents to reconnect."
        return SystemProgress(waiting=Remark(SystemReason.WAITING_FOR_AGENTS, message))
    verdict = postmortem.verdict_on(workers, is_run=draft.status.active_run is not None)
    progress = SystemProgress()
    if not draft.stopping:
        draft.remember(trouble_since=(draft.memory.trouble_since or draft.now) if verdict else None)
        progress = advance(draft, workers, verdict)
    if not draft.stopping:
        return progress
    end = ending.advance(draft, workers, draft.stopping, verdict)
    return end if end.ended_by else replace(progress, waiting=end.waiting)
