"""Outputs that are only on the pods' disks: which runs have some, and when the agents may delete them.

The agents count the bytes, and keep everything until an order releases it. A run's own status keeps the
count, so that neither a restart of the operator nor a silent agent makes it look as if nothing were held.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tpusystem.api.outputs import HeldOutputs, SmallOutputs, SystemOutputs, edit_id, why_a_fetch_is_not_enough
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.model import labels
from tpusystem.model.reports import SMALL_OUTPUTS_LIMIT, Held, Report
from tpusystem.model.run_folders import short_uid, worker_name
from tpusystem.model.sizes import byte_size
from tpusystem.model.worker_ranges import as_ranges, from_ranges
from tpusystem_operator.decisions.runs import files
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.facts import Pod
from tpusystem_operator.reasons import EventReason

_MOST_NAMES = 32


@dataclass(frozen=True)
class _Disk:
    worker: str
    pod: str
    report: Report | None


def update(draft: Draft) -> None:
    disks = _disks(draft) if _may_hold_any(draft) else {}
    reported = _by_run(disks.values())
    active = draft.status.active_run
    for uid, run in draft.runs.items():
        status = draft.status_of(run)
        if status.phase is RunPhase.RUNNING:
            if active and active.uid == uid:
                _begin(draft, run)
            continue
        if reported and status.phase is RunPhase.SUCCEEDED and not (status.output_workers or status.storage):
            _note_workers(draft, run, reported.get(short_uid(uid), []))
        if draft.spec.discard_outputs:
            if status.held_outputs:
                amend(draft, run, held_outputs=None)
        elif status.held_outputs or (reported and short_uid(uid) in reported):
            holders = reported.get(short_uid(uid), [])
            _keep_small_outputs(draft, run, [disk for disk, _ in holders])
            _count(draft, run, holders, disks)
    _sum_up(draft)


def lose_all(draft: RunsDraft, system: str) -> None:
    """For the runs of a system that has been deleted."""
    for run in draft.runs.values():
        if old := run.status.held_outputs:
            if old.bytes:
                _note_loss(draft, run, old.bytes, old.workers, f"the system {system}")
            amend(draft, run, held_outputs=None)


def releasable(draft: Draft) -> tuple[str, ...]:
    """The runs whose outputs the agents still hold, and may delete."""
    reported = _by_run(_disks(draft).values())
    runs = {short_uid(uid): run for uid, run in draft.runs.items()} if reported else {}
    return tuple(key for key in sorted(reported) if not _is_needed(draft, runs.get(key), reported[key]))


def are_on(draft: Draft, pod: Pod) -> bool:
    """Whether the pod holds outputs, including any that its agent died too early to count."""
    last = draft.snapshot.reports.get(pod.uid)
    if last is None or not last.report.held or draft.spec.discard_outputs:
        return False
    return not last.report.held.keys() <= set(releasable(draft))


def has_results(draft: Draft) -> bool:
    """Whether the pods hold outputs that no run will write again."""
    statuses = map(draft.status_of, draft.runs.values())
    return not draft.is_spare and any(status.held_outputs and status.finished for status in statuses)


def are_guarded(draft: Draft) -> bool:
    """Whether some are held, and the latest edit did not come with consent to lose them."""
    metadata = draft.system.metadata
    consented = metadata.annotations.get(labels.DISCARDING_EDIT)
    return draft.status.held_outputs is not None and consented != edit_id(metadata)


def why_the_edit_waits(draft: Draft) -> str | None:
    """Meanwhile no run starts, because it would get the old image and template."""
    held, pending = draft.status.held_outputs, draft.status.condition("UpdatePending")
    return held.message if held and pending and pending.reason == EventReason.OUTPUTS_HELD.value else None


def announce(draft: Draft, what_waits: str | None) -> None:
    if (held := draft.status.held_outputs) is None:
        return
    name = draft.system.metadata.name
    message = what_waits and f"{what_waits} waits. {held.describe(name)}{_advice_on_unfinished(draft)}"
    before = draft.system.status.held_outputs
    if message and not (before and before.message):
        draft.add_event(EventReason.OUTPUTS_HELD, message, warning=True)
    draft.set(held_outputs=held.model_copy(update={"message": message}))


def _advice_on_unfinished(draft: Draft) -> str:
    holders = (run for run in draft.runs.values() if draft.status_of(run).held_outputs)
    needed = sorted(run.metadata.name for run in holders if _stays_after_a_fetch(draft, run))
    if not needed:
        return ""
    undo = "" if draft.pods_match_spec else " To let it continue instead, undo the edit."
    return f" {why_a_fetch_is_not_enough(needed)}{undo}"


def _stays_after_a_fetch(draft: Draft, run: TPURun) -> bool:
    """Its next attempt, or a run that comes after it, needs the files on the pods."""
    status = draft.status_of(run)
    return not status.storage and (not status.finished or draft.index.is_needed(run))


def _may_hold_any(draft: Draft) -> bool:
    """A quick test first, because usually no pod holds any, and a system may have thousands."""
    active = draft.status.active_run
    own = {short_uid(active.uid)} if active else set()
    return any(last.report.held.keys() - own for last in draft.snapshot.reports.values()) or any(
        draft.status_of(run).held_outputs for run in draft.runs.values()
    )


def _begin(draft: Draft, run: TPURun) -> None:
    """What was counted after an earlier attempt no longer holds."""
    status = draft.status_of(run)
    path = files.output_path(run, status)
    if status.held_outputs or status.small_outputs or status.output_path != path:
        amend(draft, run, output_path=path, held_outputs=None, small_outputs=None)


def _note_workers(draft: Draft, run: TPURun, holders: Sequence[tuple[_Disk, Held]]) -> None:
    """A later run must be able to tell outputs that have gone from outputs that never were."""
    if holders:
        amend(draft, run, output_workers=as_ranges(disk.worker for disk, _ in holders))


def _disks(draft: Draft) -> dict[str, _Disk]:
    """The disks of the pods that are not leaving, by worker."""
    disks, slices = {}, len(draft.slices)
    for slot in draft.slots:
        if slot.pod and not slot.pod.leaving:
            last, name = (
                draft.snapshot.reports.get(slot.pod.uid),
                worker_name(slot.slice_index, slot.worker_id, slices),
            )
            disks[name] = _Disk(name, slot.pod.uid, last.report if last else None)
    return disks


def _by_run(disks: Iterable[_Disk]) -> dict[str, list[tuple[_Disk, Held]]]:
    found = defaultdict(list)
    for disk in disks:
        for key, held in disk.report.held.items() if disk.report else ():
            found[key].append((disk, held))
    return found


def _is_needed(draft: Draft, run: TPURun | None, holders: Sequence[tuple[_Disk, Held]]) -> bool:
    if run is None:
        return False
    if (
        not draft.status_of(run).finished
        or run.metadata.uid in draft.unwritable_runs
        or draft.index.is_needed(run)
    ):
        return True
    return not draft.spec.discard_outputs and bool(
        _sizes(draft, run, holders) or draft.status_of(run).held_outputs
    )


def _sizes(draft: Draft, run: TPURun, holders: Sequence[tuple[_Disk, Held]]) -> dict[str, int]:
    """The held bytes by worker, with 0 where the agent died before it could count."""
    status = draft.status_of(run)
    if _stays_after_a_fetch(draft, run):
        return {disk.worker: held.size for disk, held in holders}
    small = {worker: one.bytes for one in status.small_outputs or () for worker in from_ranges(one.workers)}
    return {
        disk.worker: held.unfetched
        for disk, held in holders
        if not held.size or (held.unfetched and held.size != small.get(disk.worker))
    }


def _keep_small_outputs(draft: Draft, run: TPURun, disks: Sequence[_Disk]) -> None:
    status = draft.status_of(run)
    if status.small_outputs:
        return
    alike: dict[tuple[str, int], list[str]] = defaultdict(list)
    for disk in disks:
        packed = disk.report.outputs if disk.report else None
        if packed and (packed.uid, packed.attempt) == (run.metadata.uid, status.attempt):
            alike[packed.data, packed.size].append(disk.worker)
    kept, room = [], SMALL_OUTPUTS_LIMIT
    for (data, size), workers in sorted(alike.items(), key=lambda one: status.output_worker not in one[1]):
        if len(data) <= room:
            room -= len(data)
            kept.append(SmallOutputs(workers=as_ranges(workers), bytes=size, data=data))
    if kept:
        amend(draft, run, small_outputs=tuple(kept))


def _count(
    draft: Draft, run: TPURun, holders: Sequence[tuple[_Disk, Held]], disks: Mapping[str, _Disk]
) -> None:
    old, sizes = draft.status_of(run).held_outputs, _sizes(draft, run, holders)
    if old:
        former = [disks.get(worker) for worker in from_ranges(old.workers)]
        if _digest(filter(None, former)) == old.pods:
            if any(disk and disk.report is None for disk in former):
                return
        elif (lost := old.bytes - sum(sizes.values())) > 0:
            workers = [worker for worker in from_ranges(old.workers) if worker not in sizes]
            _note_loss(draft, run, lost, as_ranges(workers) or old.workers, "their pods")
    new = HeldOutputs(
        bytes=sum(sizes.values()), workers=as_ranges(sizes), pods=_digest(map(disks.__getitem__, sizes))
    )
    if (new if sizes else None) != old:
        amend(draft, run, held_outputs=new if sizes else None)


def _digest(disks: Iterable[_Disk]) -> str:
    return labels.digest(",".join(disk.pod for disk in disks))


def _note_loss(draft: RunsDraft, run: TPURun, size: int, workers: str, gone_with: str) -> None:
    if draft.status_of(run).storage:
        return  # The agent goes on copying them as its pod stops, and the storage shows if it was cut short.
    whose = f"worker{'s' if len(from_ranges(workers)) > 1 else ''} {workers}"
    message = f"{byte_size(size)} of the outputs of {run.metadata.name}, on {whose}, went with {gone_with}."
    draft.add_run_event(run, EventReason.OUTPUTS_LOST, message, warning=True)
    if draft.status_of(run).finished:
        amend(draft, run, lost_outputs=message)


def _sum_up(draft: Draft) -> None:
    held = {
        run.metadata.name: one for run in draft.runs.values() if (one := draft.status_of(run).held_outputs)
    }
    old, new = draft.status.held_outputs, None
    if held:
        names, size = tuple(sorted(held)[:_MOST_NAMES]), sum(one.bytes for one in held.values())
        new = SystemOutputs(runs=names, bytes=size, message=old.message if old else None)
    if new != old:
        draft.set(held_outputs=new)
