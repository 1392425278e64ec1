"""Blames a failure of the TPU. libtpu ends the session on every host, and many of them report it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Reason
from tpusystem_operator.decisions.diagnosis import blame
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.diagnosis.faults import reported_fault
from tpusystem_operator.decisions.state.workers import WorkerState

# When dozens of hosts log a hardware error at once, it is not their own.
_MOST_AT_ONCE = 23
_CORRUPTION = "SDC event"


def correct(workers: Sequence[WorkerState], verdict: Verdict) -> Verdict:
    """The culprit is the host whose address libtpu gives, or else the few whose own chips failed."""
    if verdict.reason is not Reason.TPU_FAULT:
        return verdict
    reported = [
        (w, fault) for w in workers if (fault := reported_fault(w)) and fault.reason is Reason.TPU_FAULT
    ]
    addresses = Counter(fault.address for _, fault in reported if fault.address)
    by_address = {worker.status.address: worker for worker in workers}
    # A host whose own chips failed is better evidence than a peer that merely lost touch with somebody.
    is_minority = verdict.culprits and len(verdict.culprits) <= _most_culprits(workers, verdict)
    own_addresses = {fault.address for _, fault in reported if fault.evidence is Evidence.OWN}
    for address, _ in addresses.most_common():
        if address in by_address and (address in own_addresses or not is_minority):
            reporter, fault = next(pair for pair in reported if pair[1].address == address)
            culprit, detail = by_address[address], fault.message[:MESSAGE_LIMIT].rstrip(".")
            subject = "It" if reporter is culprit else reporter.title
            message = f"{culprit.title} is the host that libtpu blames. {subject} {detail}."
            return Verdict(Reason.TPU_FAULT, Evidence.OWN, message, [culprit], fault)
    if is_minority or not verdict.culprits or not verdict.fault:
        return verdict
    detail = verdict.fault.message[:MESSAGE_LIMIT].rstrip(".")
    message = f"{len(verdict.culprits)} of {len(workers)} workers each {detail}. {blame.NO_CULPRIT}"
    return replace(verdict, message=message, culprits=())


def is_corruption(verdict: Verdict) -> bool:
    """Whether XLA's checker for silent data corruption halted a chip."""
    return verdict.fault is not None and _CORRUPTION in verdict.fault.message


def _most_culprits(workers: Sequence[WorkerState], verdict: Verdict) -> float:
    """Silent corruption on several hosts at once is the compiler's."""
    return 1 if is_corruption(verdict) else min(max(len(workers) / 2, 1), _MOST_AT_ONCE)
