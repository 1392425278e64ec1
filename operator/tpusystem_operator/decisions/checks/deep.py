"""When a deep check begins, and what became of it.

It ends its epoch, so that no run inherits anything from it. To give way to a run its runtimes are killed.
"""

from collections.abc import Iterable, Sequence

from tpusystem.api.deep_check import DEFAULT_SECONDS, DeepCheck, DeepCheckOrder, WrongChip, seconds_in
from tpusystem.api.system_status import Worker
from tpusystem.model import labels
from tpusystem.model.reports import MESSAGE_LIMIT
from tpusystem_operator.decisions.checks import deep_results
from tpusystem_operator.decisions.state import agent_versions, deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason, SystemReason

# A system that is between two runs is not idle yet.
_IDLE_SECONDS = 60


def unanswered_request(draft: Draft) -> str:
    request = draft.system.metadata.annotations.get(labels.DEEP_CHECK_REQUEST, "")[:253]
    return "" if request == _answered_request(draft) else request


def chips_in_doubt(draft: Draft) -> tuple[WrongChip, ...]:
    """Those that the last check found wrong, if the system is back on their nodes. Each has its new pod.

    The machine may have been replaced since, so the check is repeated, and no run starts before it passes.
    """
    wrong = draft.status.deep_check.wrong_chips if draft.status.deep_check else None
    pods = {slot.pod.node: slot.name for slot in draft.slots if slot.pod} if wrong else {}
    return tuple(
        one.model_copy(update={"host": one.host.model_copy(update={"pod": pods[one.host.node]})})
        for one in wrong or ()
        if one.host.node in pods
    )


def is_due(draft: Draft) -> bool:
    if chips_in_doubt(draft):
        return True
    interval, last = draft.spec.checks.deep_interval_seconds, draft.status.deep_check
    if interval is None or agent_versions.why_old(draft):
        return False
    idle_since = 0 if draft.is_spare else draft.status.idle_since or draft.now
    return draft.deadlines.passed(deadlines.CHECK_INTERVAL, last.time if last else 0, interval) and (
        draft.deadlines.passed(deadlines.CHECK_INTERVAL, idle_since, min(interval, _IDLE_SECONDS))
    )


def begin_if_wanted(draft: Draft) -> None:
    request = unanswered_request(draft)
    if request and (why_not := agent_versions.why_old(draft)):
        _publish(
            draft,
            DeepCheck(request=request, time=draft.now, passed=False, message=f"It did not run. {why_not}"),
        )
    elif request or is_due(draft):
        usual = draft.spec.checks.deep_seconds or DEFAULT_SECONDS
        seconds = max(seconds_in(request) or usual, usual if chips_in_doubt(draft) else 0)
        order = DeepCheckOrder(request=request or None, seconds=seconds, time=draft.now)
        draft.set(launch=draft.launch.model_copy(update={"deep_check": order}))


def is_under_way(draft: Draft) -> bool:
    return bool(draft.status.launch and draft.status.launch.deep_check)


def is_withdrawn(draft: Draft) -> bool:
    """Its request has been removed, or replaced by another."""
    order = draft.launch.deep_check
    return bool(order and order.request and order.request != unanswered_request(draft))


def has_finished(workers: Sequence[WorkerState]) -> bool:
    return all(one.report and one.report.deep_check and one.report.deep_check.finished for one in workers)


def publish_results(draft: Draft, workers: Sequence[WorkerState]) -> DeepCheck:
    chips = draft.shape.chips * draft.size.slices
    return _publish(draft, deep_results.of(workers, chips, _request_in_hand(draft), draft.now))


def note_failure(draft: Draft, message: str) -> None:
    """Without an answer, a request that breaks the system would be tried for ever."""
    if is_under_way(draft):
        cause = f"The system failed during the deep check. {as_line(message, MESSAGE_LIMIT)}"
        result = DeepCheck(request=_request_in_hand(draft), time=draft.now, passed=False, message=cause)
        _publish(draft, result)


def nodes_with_wrong_chips(checked: DeepCheck | None) -> set[tuple[str | None, str | None]]:
    """Each with its pod, since a later node may have the same name."""
    return {(one.host.node, one.host.pod) for one in (checked.wrong_chips or () if checked else ())}


def faults_on(checked: DeepCheck | None, workers: Iterable[Worker]) -> bool:
    """Whether these workers are still where the check found something."""
    if checked is None or checked.passed:
        return False
    ends = {(host.node, host.pod) for link in checked.slow_links or () for host in link.hosts}
    wrong = {one.host.node for one in checked.wrong_chips or ()}
    return any(one.node in wrong or (one.node, one.pod) in ends for one in workers)


def _answered_request(draft: Draft) -> str | None:
    return draft.status.deep_check.request if draft.status.deep_check else None


def _request_in_hand(draft: Draft) -> str | None:
    """A check that was due must not make an earlier request look unanswered."""
    return (draft.launch.deep_check and draft.launch.deep_check.request) or _answered_request(draft)


def _publish(draft: Draft, result: DeepCheck) -> DeepCheck:
    # A check that fails without a verdict on the chips has not cleared those that were wrong.
    has_verdict = result.passed or result.wrong_chips or result.slow_links
    kept = result if has_verdict else result.model_copy(update={"wrong_chips": chips_in_doubt(draft) or None})
    draft.set(deep_check=kept, launch=draft.launch.model_copy(update={"deep_check": None}))
    reason = EventReason.DEEP_CHECK_PASSED if result.passed else SystemReason.DEEP_CHECK_FAILED
    draft.add_event(reason, result.message, warning=not result.passed)
    return result
