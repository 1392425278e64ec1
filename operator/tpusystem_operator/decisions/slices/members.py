"""Between epochs: chooses which slices are the members, and how many.

A slice's id names its pods and never changes. Its index in the JAX world is its place in `status.slices`.
"""

from collections.abc import Sequence

from tpusystem.api.system_status import Slice, Spare
from tpusystem.model.errors import listed
from tpusystem_operator.decisions.pods import repair
from tpusystem_operator.decisions.slices import fitness, sizes
from tpusystem_operator.decisions.slices.fitness import Candidate, Fitness
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.reasons import EventReason


def is_wrong_size(draft: Draft) -> bool:
    """For an epoch without a run: whether the next run needs another size, or could use a larger one now."""
    size = draft.size.slices
    if size == draft.max_slices:
        return False
    ready = sum(one.fitness.is_ready and not one.is_busy for one in fitness.spares(draft))
    usable = sizes.wanted(draft)
    return size not in usable or any(size < larger <= size + ready for larger in usable)


def replaceable(draft: Draft) -> int:
    """How many members could be given up with no wait for new ones."""
    if draft.is_spare:
        return 0
    ready = sum(one.fitness.is_ready for one in fitness.spares(draft))
    return ready + max(draft.size.slices - sizes.usable_now(draft)[0], 0)


def update(draft: Draft) -> None:
    if not (draft.status.spares or draft.max_slices > 1) or not draft.deadlines.agents_are_back:
        return
    usable = sizes.wanted(draft)
    if not draft.status.spares and len(usable) == 1:
        return
    members, spares = list(fitness.members(draft)), list(fitness.spares(draft))
    eligible = [*members, *(one for one in spares if not one.is_busy)]
    unchanged = next(size for size in usable if size >= draft.size.slices)
    ready = sum(one.fitness.is_ready for one in eligible)
    size = max((size for size in usable if size <= ready), default=unchanged)
    since = (draft.memory.enough_since or draft.now) if size < unchanged else None
    draft.remember(enough_since=since)
    if (
        since
        and _is_worth_waiting(usable, size, eligible, spares)
        and not draft.deadlines.passed(deadlines.LATE_SLICES, since)
    ):
        size = unchanged
    # The sort is stable, so that among equals a member stays.
    chosen = sorted(eligible, key=lambda one: -one.fitness)[:size]
    if len(chosen) == size and {one.slice_id for one in chosen} != set(draft.status.member_ids):
        _change(draft, members, spares, chosen)
        repair.update_pods(draft)


def _is_worth_waiting(
    usable: Sequence[int], best: int, eligible: Sequence[Candidate], spares: Sequence[Candidate]
) -> bool:
    """Whether the slices that are about to be ready would allow a larger size than `best`."""
    soon = sum(one.fitness >= Fitness.ARRIVING for one in eligible)
    soon += sum(one.is_busy and one.fitness >= Fitness.ARRIVING for one in spares)
    return any(best < size <= soon for size in usable)


def _change(
    draft: Draft, members: Sequence[Candidate], spares: Sequence[Candidate], chosen: Sequence[Candidate]
) -> None:
    ids, size = {one.slice_id for one in chosen}, len(chosen)
    # Slices that stay keep their indexes where they can, and with them their files and compiled code.
    staying = {index: one for index, one in enumerate(members[:size]) if one.slice_id in ids}
    others = iter([one for one in (*spares, *members[size:]) if one.slice_id in ids])
    arranged = [staying.get(index) or next(others) for index in range(size)]
    _announce(draft, members, arranged)

    # An agent takes only an order with a higher epoch than its last, which may have been a spare's.
    epoch = max(draft.status.epoch, *(one.spare.epoch if one.spare else 0 for one in arranged))
    leaving = (one for one in members if one.slice_id not in ids)
    rest = [one.spare for one in spares if one.spare and one.slice_id not in ids]
    rest += [Spare(id=one.slice_id, epoch=epoch, **_place_of(one)) for one in leaving]
    slices = (
        Slice(id=None if one.slice_id == index else one.slice_id, **_place_of(one))
        for index, one in enumerate(arranged)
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
    return one.entry.place | {"workers": one.entry.workers}


def _announce(draft: Draft, members: Sequence[Candidate], arranged: Sequence[Candidate]) -> None:
    for index, (old, new) in enumerate(zip(members, arranged, strict=False)):
        if new.spare:
            where = f" on the pool {listed(new.entry.node_pools, limit=3)}" if new.entry.node_pools else ""
            message = f"The spare {new.slice_id}{where} takes the place of slice {index}."
            draft.add_event(EventReason.SLICE_REPLACED, message, warning=not old.fitness.is_ready)
    size, most = len(arranged), draft.max_slices
    if size < len(members):
        draft.add_event(EventReason.SHRUNK, f"Going on with {size} of {most} slices.", warning=True)
    elif size > len(members) and all(one.fitness.is_ready for one in arranged):
        draft.add_event(EventReason.GROWN, f"Going on with {size} of {most} slices.")
