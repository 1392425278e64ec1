"""`MemoryGrowing` and `DiskFilling`: before the limit is met, and after."""

from collections.abc import Sequence

from tpusystem.api.watching import Finding
from tpusystem.model.errors import listed
from tpusystem.model.findings import FindingReason
from tpusystem.model.observations import Folder, Growth
from tpusystem.model.sizes import byte_size
from tpusystem_operator.decisions.findings.common import finding, in_a_sentence, observed
from tpusystem_operator.decisions.state.workers import WorkerState

_MEMORY_ADVICE = "Look for a list, a cache or a loader that keeps something from every step or every save."
_HBM_ADVICE = "Look for arrays that are kept from every step, such as metrics that are never fetched."
_DISK_ADVICE = (
    "Write large files to storage, clear what is not needed, or raise the limit of ephemeral-storage."
)
_CREPT = "It then ran out of memory, so the cause was this creep and no sudden spike."


def memory_growing(workers: Sequence[WorkerState]) -> Finding | None:
    found = [
        (growth, worker, kind)
        for worker in workers
        for kind, growth in (("memory", observed(worker).memory), ("HBM", observed(worker).hbm))
        if growth
    ]
    if not found:
        return None
    growth, worker, kind = min(found, key=lambda one: one[0].seconds_left)
    others = [other for _, other, its in found if other is not worker and its == kind]
    advice = _HBM_ADVICE if kind == "HBM" else _MEMORY_ADVICE
    message = f"The {kind} of {in_a_sentence(worker.title)} {_forecast(growth)}{_others(others)} {advice}"
    return finding(FindingReason.MEMORY_GROWING, message, [worker, *others])


def disk_filling(workers: Sequence[WorkerState]) -> Finding | None:
    found = [(growth, worker) for worker in workers if (growth := observed(worker).disk)]
    if not found:
        return None
    growth, worker = min(found, key=lambda one: one[0].seconds_left)
    others = [other for _, other in found if other is not worker]
    message = (
        f"The disk of {in_a_sentence(worker.title)} {_forecast(growth)}{_others(others)}{_largest(worker)}"
    )
    return finding(FindingReason.DISK_FILLING, f"{message} {_DISK_ADVICE}", [worker, *others])


def after_running_out_of_memory(known: Finding, workers: Sequence[WorkerState]) -> Finding | None:
    """The agent dies with its container, so only what was found before is left."""
    named = {(one.slice, one.worker) for one in known.culprits}
    if known.message.startswith("The memory") and any((w.slice_index, w.status.id) in named for w in workers):
        return known.model_copy(
            update={"message": known.message.replace(_MEMORY_ADVICE, f"{_CREPT} {_MEMORY_ADVICE}")}
        )
    return None


def after_running_out_of_disk(workers: Sequence[WorkerState]) -> Finding | None:
    if not (worker := next((one for one in workers if observed(one).folders), None)):
        return None
    growth = observed(worker).disk
    trend = f", after it had grown by {_rate(growth)} for {_time(growth.seconds)}" if growth else ""
    message = f"{worker.title} ran out of disk{trend}.{_largest(worker)} {_DISK_ADVICE}"
    return finding(FindingReason.DISK_FILLING, message, workers)


def _forecast(growth: Growth) -> str:
    return (
        f"has grown for {_time(growth.seconds)}, by {_rate(growth)}. At {byte_size(growth.used)} of "
        f"{byte_size(growth.limit)}, that leaves about {_time(growth.seconds_left)}."
    )


def _others(others: Sequence[WorkerState]) -> str:
    return f" So does that of {len(others):,} more." if others else ""


def _largest(worker: WorkerState) -> str:
    folders = observed(worker).folders
    verb = "folders are" if folders[1:] else "folder is"
    return f" Its largest {verb} {listed(map(_folder, folders))}." if folders else ""


def _folder(folder: Folder) -> str:
    left = f", of which earlier runs left {byte_size(folder.earlier_size)}, mostly {folder.earlier_run}"
    return f"{folder.path} ({byte_size(folder.size)}{left if folder.earlier_size else ''})"


def _rate(growth: Growth) -> str:
    is_slow = growth.bytes_per_second < 1 << 20
    size = byte_size(round(growth.bytes_per_second * (60 if is_slow else 1)))
    return f"{size} a {'minute' if is_slow else 'second'}"


def _time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
