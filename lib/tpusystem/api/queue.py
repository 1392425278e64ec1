"""The order in which waiting runs start. The operator follows it, and the client shows it."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tpusystem.api import run as run_api
from tpusystem.api.run import RunSpec, RunStatus, TPURun, queue_order
from tpusystem.api.system import TPUSystem
from tpusystem.model import labels

MOST_RECENT_OWNERS = 32

Age = tuple[float, float, int, str]


class Rank(NamedTuple):
    """The run with the lowest rank starts first."""

    negated_priority: int
    is_new: bool
    """A run that has had an attempt goes before the runs that have had none."""
    turn: int
    age: Age


def awaits_predecessors(spec: RunSpec, status: RunStatus) -> bool:
    return bool(spec.after) and not status.finished and not (status.after and status.after[0].succeeded)


def has_yet_to_take_over(spec: RunSpec, status: RunStatus) -> bool:
    return spec.resume_from is not None and status.resumes is None and not status.finished


def is_held_back(spec: RunSpec, status: RunStatus) -> bool:
    """Such a run stands in no queue, because it may not start yet."""
    lacks_its_service = spec.serve is not None and status.serving is None and not status.finished
    return lacks_its_service or awaits_predecessors(spec, status) or has_yet_to_take_over(spec, status)


@lru_cache(maxsize=1024)
def owner_key(owner: str | None) -> str:
    """Returns a short hash for a system's status. All runs without an owner share one key."""
    return labels.digest(owner or "")


def rank(run: TPURun, recent_owners: Sequence[str]) -> Rank:
    key, status = owner_key(run.spec.owner), run.status
    turn = recent_owners.index(key) if key in recent_owners else -1
    return Rank(-run.spec.priority, not status.attempt, turn, queue_order(run.metadata, status.queued_time))


def after_a_turn(recent_owners: Sequence[str], owner: str | None) -> tuple[str, ...]:
    key = owner_key(owner)
    return (*(other for other in recent_owners if other != key), key)[-MOST_RECENT_OWNERS:]


def in_order(runs: Iterable[TPURun], recent_owners: Sequence[str]) -> Iterator[TPURun]:
    """Yields the runs in the order in which one system would start them, if no more arrived."""
    turns = {key: turn for turn, key in enumerate(recent_owners)}
    next_turn = len(turns)
    ranked = sorted(((rank(run, ()), run) for run in runs), key=lambda pair: pair[0])
    for _, peers in groupby(ranked, key=lambda pair: pair[0][:2]):
        lines: dict[str, deque[tuple[Age, TPURun]]] = defaultdict(deque)
        for its_rank, run in peers:
            lines[owner_key(run.spec.owner)].append((its_rank.age, run))
        heads = sorted((turns.get(key, -1), line[0][0], key) for key, line in lines.items())
        while heads:
            *_, key = heapq.heappop(heads)
            yield lines[key].popleft()[1]
            turns[key], next_turn = next_turn, next_turn + 1
            if lines[key]:
                heapq.heappush(heads, (turns[key], lines[key][0][0], key))


def is_for_one_run(system: TPUSystem) -> bool:
    """`run --rm` makes such a system. Runs with a selector never go to it."""
    references = system.metadata.owner_references or ()
    return system.spec.idle_shutdown_seconds == 0 and any(one.kind == run_api.KIND for one in references)
