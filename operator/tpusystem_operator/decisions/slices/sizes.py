"""On how many slices a run can work."""

from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.state.draft import Draft


def usable_by(draft: Draft, run: TPURun | None) -> Sequence[int]:
    """The numbers of slices that the run can use, ascending. The full size is always among them."""
    most, least = draft.max_slices, run.spec.min_slices if run else None
    if least is None or draft.pods.queue:
        return [most]
    # After an edit of the shape, the batch sizes were checked against the new shape, and so do not apply.
    divisible = draft.replication.sizes if draft.resolved.size == draft.status.shape else ()
    return [*(size for size in range(least, most) if divisible is None or size in divisible), most]


def usable_now(draft: Draft) -> Sequence[int]:
    return usable_by(draft, draft.active_run or queue.next_run(draft))


def wanted(draft: Draft) -> Sequence[int]:
    """The sizes for the next epoch. A verified system without a run keeps its size, so it can still idle."""
    run = queue.next_run(draft)
    if run is None and draft.pods.verified:
        return sorted({draft.size.slices, draft.max_slices})
    return usable_by(draft, run)


def publish_min_slices(draft: Draft) -> None:
    """Tells placement how few slices are enough, so that it may grant only some of the pools."""
    least = None
    if draft.status.pods and draft.max_slices > 1:
        least = usable_now(draft)[0]
    draft.set(min_slices=least if least and least < draft.max_slices else None)
