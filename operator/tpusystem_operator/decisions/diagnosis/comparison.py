"""Compares the records of a program that has stopped moving, and finds who holds it up.

Hosts run ahead of their devices, so a host that has launched less than the others is not yet at fault.
It is when its own launches have finished, and the others wait for one that it has not made.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpusystem.model.records import MOST_RECENT_LAUNCHES, Computation, Outcome, ProcessState, Record
from tpusystem.model.reports import Reason

# A launch can finish on one host a little before it does on another.
_LAUNCHES_IN_DOUBT = 2
_SHUTDOWN = "the barrier in jax.distributed.shutdown()"


@dataclass(frozen=True)
class Holdup:
    """What keeps a program from moving. Workers are given by their ranks."""

    reason: Reason
    launch: int
    culprits: Sequence[int] = ()
    barrier: str | None = None
    """Where the others wait for the culprits, if not for a launch."""
    left: Sequence[int] = ()
    programs: Sequence[tuple[Computation, Sequence[int]]] = ()
    """What was launched instead of one program, the most usual first."""


def is_waiting(record: Record) -> bool:
    """Whether the program waits for its devices or its peers. A wait that has failed counts too."""
    return record.last_launch in (Outcome.PENDING, Outcome.FAILED) or record.wait is not None


def has_left(record: Record) -> bool:
    return record.state is ProcessState.LEAVING and not is_waiting(record)


def compare(records: Sequence[Record], is_over: bool = False) -> Holdup | None:
    """Returns None if nobody waits for anybody, unless `is_over` says that the attempt is ending anyway."""
    if not is_over and not any(map(is_waiting, records)):
        return None
    return (
        _diverged(records, lambda computation: computation.signature)
        or find_left(records)
        or _behind(records)
        or _absent(records)
        or (_still_there(records) if is_over else None)
        or _compiled_differently(records)
        or all_waiting(records)
    )


def all_waiting(records: Sequence[Record]) -> Holdup:
    return Holdup(Reason.ALL_WAITING, min(record.launches for record in records))


def find_left(records: Sequence[Record]) -> Holdup | None:
    """Finds hosts that wait for a launch or a barrier which those that have left will never reach."""
    latest = max(record.process for record in records)
    left = [rank for rank, record in enumerate(records) if has_left(record) and record.process == latest]
    if not left:
        return None
    launches = min(records[rank].launches for rank in left)
    barriers = min(records[rank].barriers for rank in left)
    rest = [record for record in records if not has_left(record)]
    for_a_launch = [r for r in rest if r.launches > launches and is_waiting(r) and not r.wait]
    at_a_barrier = [r for r in rest if r.barriers > barriers and r.wait and r.wait.is_barrier]
    # A program may be meant for only some hosts, and then those wait for each other.
    never_joined = not launches and not barriers
    if len(for_a_launch) + len(at_a_barrier) < (max(len(rest), 1) if never_joined else 1):
        return None
    barrier = None if for_a_launch else next(record.wait.what for record in at_a_barrier if record.wait)
    culprits = left if 2 * len(left) <= len(records) else []
    return Holdup(Reason.HOST_LEFT, launches + 1, culprits, barrier, left)


def _behind(records: Sequence[Record]) -> Holdup | None:
    lowest = min((record.process, record.launches) for record in records)
    ahead = [record for record in records if record.process == lowest[0] and record.launches > lowest[1]]
    if not any(record.last_launch is not Outcome.FINISHED for record in ahead):
        return None
    behind = [rank for rank, record in enumerate(records) if (record.process, record.launches) == lowest]
    if any(records[rank].last_launch in (Outcome.PENDING, Outcome.FAILED) for rank in behind):
        return None
    # A wait in the background, such as a checkpoint's, does not keep a host from launching.
    stuck = [rank for rank in behind if not ((wait := records[rank].wait) and wait.blocks_launches)]
    return _stuck(records, stuck, None)


def _absent(records: Sequence[Record]) -> Holdup | None:
    waits = [(record, record.wait) for record in records if record.wait and record.wait.is_barrier]
    if not waits:
        return None
    first, wait = min(waits, key=lambda pair: (pair[0].process, pair[0].barriers))
    absent = [
        rank
        for rank, record in enumerate(records)
        if (record.process, record.barriers) < (first.process, first.barriers) and not is_waiting(record)
    ]
    # A checkpoint's threads also wait for each other through files, where we do not see it.
    if 2 * len(absent) == len(records) and not wait.blocks_launches:
        return None
    return _stuck(records, absent, wait.what)


def _still_there(records: Sequence[Record]) -> Holdup | None:
    rest = [rank for rank, record in enumerate(records) if not has_left(record)]
    return None if any(is_waiting(records[rank]) for rank in rest) else _stuck(records, rest, _SHUTDOWN)


def _stuck(records: Sequence[Record], ranks: Sequence[int], barrier: str | None) -> Holdup | None:
    """A majority is never stuck: what most hosts do is what the program does."""
    if not ranks or 2 * len(ranks) > len(records):
        return None
    return Holdup(Reason.HOST_STUCK, records[ranks[0]].launches + 1, ranks, barrier)


def _compiled_differently(records: Sequence[Record]) -> Holdup | None:
    """Programs that differ only in constants can work together, so this needs one that never finished."""
    holdup = _diverged(records, lambda computation: computation.fingerprint)
    if not holdup or not holdup.culprits:
        return None
    is_new = any(computation.first_launch == holdup.launch for computation, _ in holdup.programs)
    return holdup if is_new and min(r.finished_launches for r in records) < holdup.launch else None


def _diverged(records: Sequence[Record], identity: Callable[[Computation], str]) -> Holdup | None:
    if len({record.process for record in records}) > 1:
        return None

    def programs_at(launch: int) -> list[tuple[Computation, list[int]]]:
        ranks: dict[str, list[int]] = defaultdict(list)
        examples = {}
        for rank, record in enumerate(records):
            if computation := record.launch(launch):
                ranks[identity(computation)].append(rank)
                examples[identity(computation)] = computation
        return sorted(((examples[key], ranks[key]) for key in ranks), key=lambda pair: -len(pair[1]))

    finished, launches = [r.finished_launches for r in records], [r.launches for r in records]
    first = max(min(min(finished) + 1, min(launches)), max(finished) - _LAUNCHES_IN_DOUBT, 1)
    open_launches = range(max(first, max(launches) - MOST_RECENT_LAUNCHES), max(launches) + 1)
    launch = next((number for number in open_launches if len(programs_at(number)) > 1), None)
    if launch is None:
        return None
    while len(programs_at(launch - 1)) > 1:
        launch -= 1
    (_, usual), *others = programs = programs_at(launch)
    odd = sorted(rank for _, ranks in others for rank in ranks)
    return Holdup(Reason.PROGRAMS_DIVERGED, launch, odd if len(usual) > len(odd) else (), programs=programs)
