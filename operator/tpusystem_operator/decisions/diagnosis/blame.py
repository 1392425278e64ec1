"""Names the worker at fault, and not those that were waiting for it.

Evidence is ranked by its kind, and not by when it arrived: a dead process's peers notice within milliseconds,
often before its own agent has reported.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpusystem.api.common import StackGroup
from tpusystem.model import checks
from tpusystem.model.errors import listed
from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason, Stage
from tpusystem_operator.decisions.diagnosis.faults import fault_of
from tpusystem_operator.decisions.state import gke_slices
from tpusystem_operator.decisions.state.workers import WorkerState

NO_CULPRIT = "The evidence does not single out a host."
MOST_CULPRITS = 32

# Within one kind of evidence, a cause comes before what it may have led to.
_PRECEDENCE = [
    Reason.PREEMPTED,
    Reason.MAINTENANCE,
    Reason.NODE_LOST,
    Reason.SLICE_FAILED,
    Reason.POD_EVICTED,
    Reason.POD_DELETED,
    Reason.JAX_MISSING,
    Reason.OUT_OF_DISK,
    Reason.OUT_OF_MEMORY,
    Reason.AGENT_RESTARTED,
    Reason.DEVICE_BUSY,
    Reason.DEVICE_INACCESSIBLE,
    Reason.NO_DEVICES,
    Reason.DEVICE_COUNT_MISMATCH,
    Reason.TOPOLOGY_MISMATCH,
    Reason.CHECK_FAILED,
    Reason.START_FAILED,
    Reason.JOINED_TWICE,
    Reason.TPU_FAULT,
    Reason.RUNTIME_CRASHED,
]
# Once a deleted node is back under its old name, only its pod is missing.
_GONE_WITH_A_POOL = (Reason.NODE_LOST, Reason.POD_DELETED)
_UNDER_WAY = {
    Stage.IMPORTING: "starting its runtime",
    Stage.JOINING: "joining the coordinator",
    Stage.OPENING: "opening its chips",
    Stage.CHECKING_ALONE: "running its local checks",
    Stage.CHECKING_TOGETHER: "running the collective checks",
}


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    evidence: Evidence
    message: str
    culprits: Sequence[WorkerState] = ()
    fault: Fault | None = None
    """The first culprit's fault, or a typical one when there is no culprit."""
    stacks: tuple[StackGroup, ...] | None = None
    launch: int | None = None
    place: str | None = None
    is_programs_own: bool = False
    """Blames the program although `reason` could also be the infrastructure's fault."""


def verdict_on(
    workers: Sequence[WorkerState], find_fault: Callable[[WorkerState], Fault | None] = fault_of
) -> Verdict | None:
    faults = [(worker, fault) for worker in workers if (fault := find_fault(worker))]
    if not faults:
        return None
    widespread = _widespread_reasons(faults, len(workers))
    ranks = [_rank(fault, fault.reason in widespread) for _, fault in faults]
    best = max(ranks)
    leading = [found for found, rank in zip(faults, ranks, strict=True) if rank == best]
    culprits, fault = [worker for worker, _ in leading], leading[0][1]
    detail = fault.message[:MESSAGE_LIMIT].rstrip(".")

    if best[0] is Evidence.VICTIM:
        who = (
            "Every worker"
            if len(culprits) == len(workers)
            else f"{len(culprits)} of {len(workers)} workers each"
        )
        return Verdict(fault.reason, Evidence.VICTIM, f"{who} {detail}. {NO_CULPRIT}", fault=fault)
    if fault.reason in _GONE_WITH_A_POOL and (lost := _in_deleted_pools(workers, culprits)):
        message = "The whole node pool was deleted under the slice."
        return Verdict(Reason.PREEMPTED, Evidence.OUTSIDE, message, lost)

    if fault.reason is Reason.SLICE_FAILED:
        return _of_a_failed_slice(culprits, detail)

    message = f"{culprits[0].title} {detail}."
    alike = [worker for worker, other in leading[1:] if kind_of(other) == kind_of(fault)]
    different = [worker for worker, other in leading[1:] if kind_of(other) != kind_of(fault)]
    if alike:
        message += f" The same goes for {_named(alike)}."
    if different:
        message += f" {_named(different).capitalize()} failed too, in another way."
    if not culprits[1:] and fault.evidence < Evidence.OUTSIDE and fault.exit_code is None:
        message += _waiting_for(1, len(workers))
    return Verdict(fault.reason, fault.evidence, message, culprits, fault)


def verdict_on_timeout(workers: Sequence[WorkerState], reason: Reason, seconds: int) -> Verdict:
    """For an epoch that hangs without a fault. The workers at the earliest stage are the culprits."""
    stages = [_progress(worker) for worker in workers]
    behind = min(stages)
    doing = _UNDER_WAY.get(Stage(behind), "finishing") if behind in set(Stage) else "taking up its order"
    if behind == max(stages) and len(workers) > 1:
        return Verdict(
            reason, Evidence.VICTIM, f"After {seconds} s every worker was still {doing}. {NO_CULPRIT}"
        )
    late = [worker for worker, stage in zip(workers, stages, strict=True) if stage == behind]
    names = listed(worker.title for worker in late)
    message = f"{names} {'was' if len(late) == 1 else 'were each'} still {doing} after {seconds} s."
    return Verdict(reason, Evidence.SILENT, message + _waiting_for(len(late), len(workers)), late)


def kind_of(fault: Fault) -> tuple[object, ...]:
    """For a program, how it ended and the exception's class. The rest of a message may name the host."""
    return (fault.reason, *(fault.message.split(":")[:2] if fault.exit_code is not None else ()))


def _of_a_failed_slice(workers: Sequence[WorkerState], detail: str) -> Verdict:
    hosts = max(Counter(one.slice_index for one in workers).values())
    nodes = gke_slices.unhealthy_nodes([one.node for one in workers if one.node], hosts)
    if not nodes:
        return Verdict(Reason.SLICE_FAILED, Evidence.OUTSIDE, f"{detail}. {NO_CULPRIT}")
    where = f"the node {nodes[0].name}" if len(nodes) == 1 else f"{len(nodes)} nodes"
    message = f"{detail}, and {where} of {listed(dict.fromkeys(node.pool for node in nodes))} as unhealthy."
    names = {node.name for node in nodes}
    culprits = [one for one in workers if one.node and one.node.name in names]
    return Verdict(Reason.SLICE_FAILED, Evidence.OUTSIDE, message, culprits)


def _rank(fault: Fault, is_widespread: bool) -> tuple[Evidence, int, bool]:
    order = _PRECEDENCE.index(fault.reason) if fault.reason in _PRECEDENCE else len(_PRECEDENCE)
    return Evidence.VICTIM if is_widespread else fault.evidence, -order, fault.check not in checks.COLLECTIVE


def _widespread_reasons(faults: Sequence[tuple[WorkerState, Fault]], size: int) -> set[Reason]:
    """Errors that look like a worker's own, but that so many workers share that they single out none."""

    def count(reason: Reason) -> int:
        return sum(fault.reason is reason for _, fault in faults)

    widespread = {Reason.TOPOLOGY_MISMATCH} if size > 1 else set()
    if count(Reason.INITIALIZATION_FAILED) > max(size / 2, 1):
        widespread.add(Reason.INITIALIZATION_FAILED)
    # One bad value spoils everybody's sum.
    collective = sum(fault.check in checks.COLLECTIVE for _, fault in faults)
    if collective == count(Reason.CHECK_FAILED) > max(size / 2, 1):
        widespread.add(Reason.CHECK_FAILED)
    return widespread


def _in_deleted_pools(workers: Sequence[WorkerState], lost: Sequence[WorkerState]) -> list[WorkerState]:
    """The workers of the multi-host slices that lost every node, if those include all of `lost`."""
    standing = {worker.slice_index for worker in workers if not worker.node_deleted}
    if any(worker.slice_index in standing for worker in lost):
        return []
    group = [worker for worker in workers if worker.slice_index not in standing]
    return group if len(group) > len({worker.slice_index for worker in group}) else []


def _progress(worker: WorkerState) -> int:
    report = worker.report
    if report is None or not worker.in_contact:
        return -1
    return (
        -1 if report.stage is Stage.VERIFIED and report.checked_round < report.check_round else report.stage
    )


def _waiting_for(culprits: int, size: int) -> str:
    rest = size - culprits
    who = "The other worker was" if rest == 1 else f"The other {rest} were"
    return f" {who} waiting for {'it' if culprits == 1 else 'them'}." if rest else ""


def _named(group: Sequence[WorkerState]) -> str:
    return f"worker{'s' if group[1:] else ''} {listed(worker.label for worker in group)}"
