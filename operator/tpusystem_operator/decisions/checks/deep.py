"""When a deep check begins, and what became of it.

It ends its epoch, so that no run inherits anything from it. To give way to a run its runtimes are killed.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

from tpusystem.api.common import Culprit
from tpusystem.api.deep_check import (
    DEFAULT_SECONDS,
    MOST_FAULTS,
    DeepCheck,
    DeepCheckOrder,
    WrongChip,
    seconds_in,
)
from tpusystem.api.system_status import Worker
from tpusystem.model import labels
from tpusystem.model.reports import MESSAGE_LIMIT
from tpusystem_operator.decisions.checks import deep_results
from tpusystem_operator.decisions.diagnosis import tpu_faults
from tpusystem_operator.decisions.diagnosis.blame import Verdict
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


def doubt(draft: Draft) -> str | None:
    """Why the check must be repeated, and pass, before any run starts.

    A system that is back on the node of a wrong chip is checked again, as the machine may have been replaced.
    """
    if wrong := _chips_in_doubt(draft):
        return f"A chip of the node {wrong[0].host.node} was wrong."
    if draft.status.deep_check and draft.status.deep_check.hosts_in_doubt:
        return "A deep check met wrong results, and not every chip has been cleared."
    return None


def is_due(draft: Draft) -> bool:
    if doubt(draft):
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
        seconds = max(seconds_in(request) or usual, usual if doubt(draft) else 0)
        order = DeepCheckOrder(request=request or None, seconds=seconds, time=draft.now)
        draft.set(launch=draft.launch.model_copy(update={"deep_check": order}))


def is_under_way(draft: Draft) -> bool:
    return bool(draft.status.launch and draft.status.launch.deep_check)


def is_withdrawn(draft: Draft) -> bool:
    """Its request has been removed, or replaced by another."""
    order = draft.launch.deep_check
    return bool(order and order.request and order.request != unanswered_request(draft))


def count_finished(workers: Sequence[WorkerState]) -> int:
    return sum(
        bool(one.report and one.report.deep_check and one.report.deep_check.finished) for one in workers
    )


def publish_results(draft: Draft, workers: Sequence[WorkerState]) -> DeepCheck:
    chips = draft.shape.chips * draft.size.slices
    return _publish(draft, deep_results.of(workers, chips, _request_in_hand(draft), draft.now))


def note_failure(draft: Draft, verdict: Verdict) -> None:
    """Without an answer, a request that breaks the system would be tried for ever."""
    if not is_under_way(draft):
        return
    # On TPUs this is how a wrong chip usually shows: the checker halts it before any result is compared.
    is_wrong = tpu_faults.is_corruption(verdict)
    halted = verdict.culprits if is_wrong else ()
    result = DeepCheck(
        request=_request_in_hand(draft),
        time=draft.now,
        passed=False,
        message=f"The system failed during the deep check. {as_line(verdict.message, MESSAGE_LIMIT)}",
        wrong_chips=tuple(WrongChip(host=one.culprit, chip=(), wrong_steps=1) for one in halted) or None,
        hosts_in_doubt=_first_hosts(draft) if is_wrong and not halted else None,
    )
    _publish(draft, result)


def has_just_failed_without_a_culprit(draft: Draft) -> bool:
    """Whether the system still has the pods on which results were wrong, with no chip to blame."""
    checked = draft.status.deep_check
    pods = {one.pod for one in checked.hosts_in_doubt or ()} if checked and not checked.wrong_chips else ()
    return bool(pods) and any(slot.pod and slot.name in pods for slot in draft.slots)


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


def _chips_in_doubt(draft: Draft) -> tuple[WrongChip, ...]:
    """Those that the last check found wrong, if the system is on their nodes. Each has its present pod."""
    wrong = draft.status.deep_check.wrong_chips if draft.status.deep_check else None
    pods = {slot.pod.node: slot.name for slot in draft.slots if slot.pod} if wrong else {}
    return tuple(
        one.model_copy(update={"host": one.host.model_copy(update={"pod": pods[one.host.node]})})
        for one in wrong or ()
        if one.host.node in pods
    )


def _first_hosts(draft: Draft) -> tuple[Culprit, ...]:
    hosts = (
        Culprit(slice=slot.slice_index, worker=slot.worker_id, node=slot.pod.node, pod=slot.name)
        for slot in draft.slots
        if slot.pod
    )
    return tuple(islice(hosts, MOST_FAULTS))


def _answered_request(draft: Draft) -> str | None:
    return draft.status.deep_check.request if draft.status.deep_check else None


def _request_in_hand(draft: Draft) -> str | None:
    """A check that was due must not make an earlier request look unanswered."""
    return (draft.launch.deep_check and draft.launch.deep_check.request) or _answered_request(draft)


def _with_uncleared_doubts(draft: Draft, result: DeepCheck) -> DeepCheck:
    """Only a check that compared the chips to its end clears them. It ends early at a wrong result."""
    last = draft.status.deep_check
    if last is None or result.hosts_in_doubt or (result.steps and not result.wrong_chips):
        return result
    chips = _chips_in_doubt(draft)
    hosts = _first_hosts(draft) if last.hosts_in_doubt else ()
    if result.wrong_chips:
        named = {one.host.node for one in result.wrong_chips}
        chips, hosts = (
            result.wrong_chips,
            hosts or tuple(one.host for one in chips if one.host.node not in named),
        )
    return result.model_copy(update={"wrong_chips": chips or None, "hosts_in_doubt": hosts or None})


def _publish(draft: Draft, result: DeepCheck) -> DeepCheck:
    kept = _with_uncleared_doubts(draft, result)
    draft.set(deep_check=kept, launch=draft.launch.model_copy(update={"deep_check": None}))
    reason = EventReason.DEEP_CHECK_PASSED if result.passed else SystemReason.DEEP_CHECK_FAILED
    draft.add_event(reason, result.message, warning=not result.passed)
    return result
