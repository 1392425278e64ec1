"""Names the worker at fault, and not those that were waiting for it.

Evidence is ranked by its kind. The order in which it arrived says nothing: a dead process's peers
notice within milliseconds, often before its own agent has spoken.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tpusystem.model.errors import listed
from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason, Stage
from tpusystem_operator.decisions.epochs.workers import WorkerState
from tpusystem_operator.decisions.failures.findings import finding_against

NOBODY = "The evidence does not single out a host."

# Within one kind of evidence, a cause comes before what it may have led to.
_PRECEDENCE = [
    Reason.PREEMPTED,
    Reason.MAINTENANCE,
    Reason.NODE_LOST,
    Reason.POD_EVICTED,
    Reason.POD_DELETED,
    Reason.JAX_MISSING,
    Reason.OUT_OF_MEMORY,
    Reason.AGENT_RESTARTED,
    Reason.DEVICE_BUSY,
    Reason.NO_DEVICES,
    Reason.DEVICE_COUNT_MISMATCH,
    Reason.TOPOLOGY_MISMATCH,
    Reason.CHECK_FAILED,
    Reason.START_FAILED,
    Reason.RUNTIME_CRASHED,
]
_COLLECTIVE_CHECKS = ("AllReduce", "RingPermute")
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
    """The first culprit's, or a typical one when there is no culprit."""


def verdict_on(crew: Sequence[WorkerState]) -> Verdict | None:
    findings = [(member, fault) for member in crew if (fault := finding_against(member))]
    if not findings:
        return None
    echoes = _echoes(findings, len(crew))
    ranks = [_rank(fault, fault.reason in echoes) for _, fault in findings]
    best = max(ranks)
    leading = [finding for finding, rank in zip(findings, ranks, strict=True) if rank == best]
    culprits, fault = [member for member, _ in leading], leading[0][1]
    several_slices = crew[-1].slice_id > 0
    detail = fault.message[:MESSAGE_LIMIT].rstrip(".")

    if best[0] is Evidence.VICTIM:
        who = "Every worker" if len(culprits) == len(crew) else f"{len(culprits)} of {len(crew)} workers each"
        return Verdict(fault.reason, Evidence.VICTIM, f"{who} {detail}. {NOBODY}", fault=fault)
    if fault.reason is Reason.NODE_LOST and _whole_pools_are_gone(crew, culprits):
        message = "The whole node pool was deleted under the slice."
        return Verdict(Reason.PREEMPTED, Evidence.OUTSIDE, message, culprits)

    message = f"{title(culprits[0], several_slices)} {detail}."
    if others := culprits[1:]:
        message += f" The same goes for {_plural(others)} {listed(label(m, several_slices) for m in others)}."
    elif fault.evidence < Evidence.OUTSIDE and fault.exit_code is None:
        message += _waiting_for(1, len(crew))
    return Verdict(fault.reason, fault.evidence, message, culprits, fault)


def verdict_on_timeout(crew: Sequence[WorkerState], reason: Reason, seconds: int) -> Verdict:
    """Nobody has failed, yet the epoch hangs. Those who are behind the rest are holding it up."""
    stages = [_progress(member) for member in crew]
    behind = min(stages)
    doing = _UNDER_WAY.get(Stage(behind), "finishing") if behind in set(Stage) else "taking up its order"
    if behind == max(stages) and len(crew) > 1:
        return Verdict(reason, Evidence.VICTIM, f"After {seconds} s every worker was still {doing}. {NOBODY}")
    late = [member for member, stage in zip(crew, stages, strict=True) if stage == behind]
    several_slices = crew[-1].slice_id > 0
    names = listed(title(member, several_slices) for member in late)
    message = f"{names} {'was' if len(late) == 1 else 'were each'} still {doing} after {seconds} s."
    return Verdict(reason, Evidence.SILENT, message + _waiting_for(len(late), len(crew)), late)


def label(member: WorkerState, several_slices: bool) -> str:
    return f"{member.slice_id}/{member.worker.id}" if several_slices else str(member.worker.id)


def title(member: WorkerState, several_slices: bool) -> str:
    of_slice = f" of slice {member.slice_id}" if several_slices else ""
    return f"Worker {member.worker.id}{of_slice} (node {member.worker.node})"


def _rank(fault: Fault, is_echo: bool) -> tuple[Evidence, int, bool]:
    order = _PRECEDENCE.index(fault.reason) if fault.reason in _PRECEDENCE else len(_PRECEDENCE)
    return Evidence.VICTIM if is_echo else fault.evidence, -order, fault.check not in _COLLECTIVE_CHECKS


def _echoes(findings: Sequence[tuple[WorkerState, Fault]], size: int) -> set[Reason]:
    """Errors that read like a worker's own, but that so many share that they point at nobody."""

    def count(reason: Reason) -> int:
        return sum(fault.reason is reason for _, fault in findings)

    echoes = {Reason.TOPOLOGY_MISMATCH} if size > 1 else set()
    if count(Reason.INITIALIZATION_FAILED) > max(size / 2, 1):
        echoes.add(Reason.INITIALIZATION_FAILED)
    # One bad value spoils everybody's sum.
    collective = sum(fault.check in _COLLECTIVE_CHECKS for _, fault in findings)
    if collective == count(Reason.CHECK_FAILED) > max(size / 2, 1):
        echoes.add(Reason.CHECK_FAILED)
    return echoes


def _whole_pools_are_gone(crew: Sequence[WorkerState], lost: Sequence[WorkerState]) -> bool:
    slices = {member.slice_id for member in lost}
    members = [member for member in crew if member.slice_id in slices]
    return len(members) > len(slices) and all(member.node is None for member in members)


def _progress(member: WorkerState) -> int:
    report = member.report
    if report is None or not member.in_contact:
        return -1
    return (
        -1 if report.stage is Stage.VERIFIED and report.checked_round < report.check_round else report.stage
    )


def _waiting_for(culprits: int, size: int) -> str:
    rest = size - culprits
    who = "The other worker was" if rest == 1 else f"The other {rest} were"
    return f" {who} waiting for {'it' if culprits == 1 else 'them'}." if rest else ""


def _plural(members: Sequence[WorkerState]) -> str:
    return "worker" if len(members) == 1 else "workers"
