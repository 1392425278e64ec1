"""Lists a run's outputs, wherever they are. That does not count as fetching them."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tpusystem.client.errors import ClusterError, PodIsGone
from tpusystem.client.pod_exec.copying import open_files
from tpusystem.client.pod_exec.small_outputs import UnpackedOutputs
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.client.systems.workers import named
from tpusystem.model.errors import InvalidSpec, quoted
from tpusystem.model.worker_ranges import from_ranges
from tpusystem.remote.listing import MOST_ENTRIES
from tpusystem.remote.requests import Action

_MOST_WORKERS = 8


@dataclass
class Listing:
    entries: dict[str, int | None] = field(default_factory=dict)
    """Each file's size, and None for a folder."""
    gaps: list[str] = field(default_factory=list)


def within_the_outputs(path: str) -> PurePosixPath:
    if (inner := PurePosixPath(path)).is_absolute() or ".." in inner.parts or "\0" in path:
        raise InvalidSpec(f"{quoted(path)} is not within the output folder.")
    return inner


def list_outputs(target: Target, folder: str) -> Listing:
    assert target.run
    inner, status, listing = within_the_outputs(folder), target.run.status, Listing()
    small = UnpackedOutputs(target.run)
    listing.entries, in_status = small.entries_of(inner), set(small.workers)
    workers = target.workers_of_the_run(None)
    if not status.storage:
        names = from_ranges(status.output_workers or "") if status.finished else target.pods
        workers = [WorkerPod(name, target.pods.get(name)) for name in names if name not in in_status]
    for worker in workers[:_MOST_WORKERS]:
        try:
            with open_files(target, worker, Action.LIST, path=str(inner)) as channel:
                entries = channel.receive_message()["entries"]
        except PodIsGone:
            listing.gaps.append(f"What worker {worker.name} wrote has gone with its pod.")
        except ClusterError as error:
            listing.gaps.append(str(error))
        else:
            listing.entries |= {str(name): size and int(size) for name, size in entries.items()}
    if others := [worker.name for worker in workers[_MOST_WORKERS:]]:
        listing.gaps.append(f"A download of the folder also brings the files of {named(others)}.")
    if len(listing.entries) > MOST_ENTRIES:
        listing.gaps.append(f"Only {len(listing.entries):,} of its entries are listed.")
    return Listing(dict(sorted(listing.entries.items())), list(dict.fromkeys(listing.gaps)))
