"""Between epochs: chooses which slices are the members, and how many.

A slice's identity names its pods and never changes. Its number in the world is its place in `status.slices`.
"""

from collections.abc import Sequence

from tpusystem.api.system_status import Slice, Spare
from tpusystem_operator.decisions.pods import repair
from tpusystem_operator.decisions.slices import fitness, sizes
from tpusystem_operator.decisions.slices.fitness import Candidate, Fitness
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.reasons import EventReason


def is_wrong_size(draft: Draft) -> bool:
    """For an epoch without a run: the next run cannot use its size, or could use a larger one now."""
    size = draft.size.slices
    if size == draft.max_slices:
        return False
    ready = sum(one.fitness.is_whole and not one.is_busy for one in fitness.spares(draft))
    usable = sizes.wanted(draft)
    return size not in usable or any(size < larger <= size + ready for larger in usable)


def replaceable(draft: Draft) -> int:
    """How many members could be given up with no wait for new ones."""
    if draft.is_spare:
        return 0
    ready = sum(one.fitness.is_whole for one in fitness.spares(draft))
    return ready + max(draft.size.slices - sizes.usable_now(draft)[0], 0)


def update(draft: Draft) -> None:
    if not (draft.status.spares or draft.max_slices > 1) or not draft.deadlines.agents_are_back:
        return
    usable = sizes.wanted(draft)
    if not draft.status.spares and len(usable) == 1:
        return
    members, spares = list(fitness.members(draft)), list(fitness.spares(draft))
    eligible = [*members, *(one for one in spares if not one.is_busy)]
    size = _size(draft, usable, eligible, spares)
    # The sort is stable, so that among equals a member stays.
    chosen = sorted(eligible, key=lambda one: -one.fitness)[:size]
    if len(chosen) == size and {one.identity for one in chosen} != set(draft.status.member_ids):
        _change(draft, members, spares, chosen)
        repair.update_pods(draft)


def _size(
    draft: Draft, usable: Sequence[int], eligible: Sequence[Candidate], spares: Sequence[Candidate]
) -> int:
    present = draft.size.slices
    unchanged = next(size for size in usable if size >= present)
    whole = sum(one.fitness.is_whole for one in eligible)
    best = max((size for size in usable if size <= whole), default=None)
    since = (draft.memory.enough_since or draft.now) if best and best < unchanged else None
    draft.remember(enough_since=since)
    if best is None or since is None:
        return best or unchanged
    arriving = sum(one.fitness is Fitness.ARRIVING for one in eligible)
    arriving += sum(one.is_busy and one.fitness >= Fitness.ARRIVING for one in spares)
    is_worth_a_wait = any(best < size <= whole + arriving for size in usable)
    return unchanged if is_worth_a_wait and not draft.deadlines.passed(deadlines.LATE_SLICES, since) else best


def _change(
    draft: Draft, members: Sequence[Candidate], spares: Sequence[Candidate], chosen: Sequence[Candidate]
) -> None:
    ids, size = {one.identity for one in chosen}, len(chosen)
    # Those that stay keep their numbers where they can, and with them their files and compiled code.
    staying = {number: one for number, one in enumerate(members[:size]) if one.identity in ids}
    others = iter([one for one in (*spares, *members[size:]) if one.identity in ids])
    arranged = [staying.get(number) or next(others) for number in range(size)]
    _announce(draft, members, arranged)

    # An agent obeys only a higher epoch than its last, whoever's that was.
    epoch = max(draft.status.epoch, *(one.spare.epoch if one.spare else 0 for one in arranged))
    leaving = (one for one in members if one.identity not in ids)
    rest = [one.spare for one in spares if one.spare and one.identity not in ids]
    rest += [Spare(id=one.identity, epoch=epoch, **_place_of(one)) for one in leaving]
    slices = (
        Slice(id=None if one.identity == number else one.identity, **_place_of(one))
        for number, one in enumerate(arranged)
    )
    draft.set(
        slices=tuple(slices),
        spares=tuple(sorted(rest, key=lambda spare: spare.id)) or None,
        epoch=epoch,
        topology=None,
        coordinator=None,
        idle_since=None,
    )
    draft.set_pods(verified=False, waiting_since=None, unfilled_since=None)
    draft.set_recovery(not_before=None)


def _place_of(one: Candidate) -> dict[str, object]:
    return {"node_pools": one.entry.node_pools, "workers": one.entry.workers}


def _announce(draft: Draft, members: Sequence[Candidate], arranged: Sequence[Candidate]) -> None:
    for number, (old, new) in enumerate(zip(members, arranged, strict=False)):
        if new.spare:
            where = f" on the pool {new.entry.node_pools[0]}" if new.entry.node_pools else ""
            message = f"The spare {new.identity}{where} takes the place of slice {number}."
            draft.add_event(EventReason.SLICE_REPLACED, message, warning=not old.fitness.is_whole)
    size, most = len(arranged), draft.max_slices
    if size < len(members):
        draft.add_event(EventReason.SHRUNK, f"Going on with {size} of {most} slices.", warning=True)
    elif size > len(members) and all(one.fitness.is_whole for one in arranged):
        draft.add_event(EventReason.GROWN, f"Going on with {size} of {most} slices.")
