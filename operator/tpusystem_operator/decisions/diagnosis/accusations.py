"""Uses Megascale's digest of a hang. It can name a chip that stalls in a launch, as our records cannot."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.watching import Diagnosis
from tpusystem.model.observations import Accusation, AccusationKind
from tpusystem.model.reports import OUTPUT_LIMIT, Evidence, Reason
from tpusystem_operator.decisions.diagnosis.blame import MOST_CULPRITS, NO_CULPRIT, Verdict
from tpusystem_operator.decisions.diagnosis.diagnoses import named
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState

_OF_HARDWARE = (AccusationKind.CHIP, AccusationKind.NETWORK)
_CONSEQUENCES = (Reason.PEER_LOST, Reason.TPU_FAULT, Reason.PROGRAM_FAILED, Reason.RUNTIME_CRASHED)


def in_a_diagnosis(diagnosis: Diagnosis, workers: Sequence[WorkerState]) -> Diagnosis:
    """Where the records have found a culprit, that one stays."""
    if not (accusation := _latest(workers)):
        return diagnosis
    ranks = _accused(accusation, workers)
    if diagnosis.reason != Reason.ALL_WAITING or not ranks:
        return diagnosis.model_copy(update={"message": _with_words(diagnosis.message, accusation)})
    rest = diagnosis.message.replace(f" {NO_CULPRIT}", "")
    is_the_programs = accusation.kind is AccusationKind.PROGRAM
    changes = {
        "reason": (Reason.PROGRAMS_DIVERGED if is_the_programs else Reason.HOST_STUCK).value,
        "message": as_line(f"{_with_words(_naming(workers, ranks), accusation)} {rest}", OUTPUT_LIMIT),
        "culprits": tuple(workers[rank].culprit for rank in ranks[:MOST_CULPRITS]),
    }
    return diagnosis.model_copy(update=changes)


def in_a_verdict(verdict: Verdict, workers: Sequence[WorkerState]) -> Verdict:
    """After the digest libtpu may abort every host, and the first to go is no culprit."""
    accusation = _latest(workers)
    is_own_error = verdict.culprits and verdict.fault and not verdict.fault.signal
    if (
        not accusation
        or verdict.reason not in _CONSEQUENCES
        or (is_own_error and verdict.evidence is Evidence.OWN)
    ):
        return verdict
    if not (ranks := _accused(accusation, workers)):
        return replace(verdict, message=_with_words(verdict.message, accusation))
    is_hardware = accusation.kind in _OF_HARDWARE
    other = Reason.PROGRAMS_DIVERGED if accusation.kind is AccusationKind.PROGRAM else Reason.HOST_STUCK
    return Verdict(
        Reason.TPU_FAULT if is_hardware else other,
        Evidence.OWN,
        _with_words(_naming(workers, ranks), accusation),
        [workers[rank] for rank in ranks],
        verdict.fault,
        is_programs_own=not is_hardware,
    )


def _latest(workers: Sequence[WorkerState]) -> Accusation | None:
    observations = (worker.report.observations for worker in workers if worker.report)
    return next((one.accusation for one in observations if one and one.accusation), None)


def _accused(accusation: Accusation, workers: Sequence[WorkerState]) -> list[int]:
    """A host goes by its pod's name, by its node's on the host's network, or by its address."""
    names = {name for host in accusation.hosts for name in (host, host.partition(".")[0])}
    statuses = (worker.status for worker in workers)
    ranks = [
        rank for rank, one in enumerate(statuses) if not names.isdisjoint((one.pod, one.node, one.address))
    ]
    is_meant = accusation.kind is not AccusationKind.UNKNOWN and len(ranks) <= max(len(workers) / 2, 1)
    return ranks if is_meant else []


def _naming(workers: Sequence[WorkerState], ranks: Sequence[int]) -> str:
    return f"{named(workers, ranks)} {'are the hosts' if ranks[1:] else 'is the host'} that libtpu blames."


def _with_words(message: str, accusation: Accusation) -> str:
    return as_line(f'{message} Megascale\'s digest of the hang says: "{accusation.words}".', OUTPUT_LIMIT)
