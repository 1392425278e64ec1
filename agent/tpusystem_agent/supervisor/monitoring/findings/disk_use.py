"""Adds up what a pod has written to its node's disk, by folder and by the run that wrote it."""

import bisect
import contextlib
import os
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model.observations import MOST_FOLDERS, Folder
from tpusystem.model.records import TEXT_LIMIT
from tpusystem_agent.supervisor.disk import own_folders

_DEPTH = 4
_MOST_OF_A_FOLDER = 0.8
_SMALLEST_SHARE = 0.05


@dataclass(frozen=True)
class DiskUse:
    size: int
    largest: tuple[Folder, ...]


def measure(work: Path, starts: Sequence[tuple[float, str]], seconds: float) -> DiskUse | None:
    """`starts` has the pod's runs, the oldest first. None if there are too many files for the time."""
    deadline, times = time.monotonic() + seconds, [started for started, _ in starts]
    sizes: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    linked: set[int] = set()
    for root in _roots(work):
        for folders, status in _files(root, work):
            if time.monotonic() > deadline:
                return None
            # A copy can keep a file's time of modification, but not this one.
            run = bisect.bisect(times, status.st_ctime) - 1
            is_the_images = run < 0 and root != work
            if not is_the_images and status.st_ino not in linked:
                linked.update([status.st_ino] * (status.st_nlink > 1))
                by_run = sizes[(str(root), *folders[:_DEPTH])]
                by_run[starts[run][1] if run >= 0 else ""] += 512 * status.st_blocks
    total = sum(by_run.total() for by_run in sizes.values())
    found = sorted(_folders(sizes, 1, starts[-1][1]), key=lambda folder: -folder.size)
    return DiskUse(total, tuple(one for one in found[:MOST_FOLDERS] if one.size > _SMALLEST_SHARE * total))


def _roots(work: Path) -> list[Path]:
    """Programs write nearly everything here. The rest of the image is too large to walk."""
    usual = (os.environ.get("HOME") or "/root", "/tmp", "/var/tmp", os.path.realpath(os.curdir))
    roots = {Path(os.path.realpath(one)) for one in usual} - {Path("/")}
    own = {one for one in roots if own_folders.is_own(one) and not one.is_relative_to(work)}
    return [work, *sorted(one for one in own if own.isdisjoint(one.parents))]


def _files(root: Path, work: Path) -> Iterator[tuple[tuple[str, ...], os.stat_result]]:
    skipped = {str(path) for path in (work, *own_folders.shared_mount_points())}
    pending: list[tuple[str, tuple[str, ...]]] = [(str(root), ())]
    while pending:
        path, folders = pending.pop()
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if entry.path in skipped:
                    continue
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append((entry.path, (*folders, entry.name)))
                    else:
                        yield folders, status


def _folders(sizes: Mapping[tuple[str, ...], Counter[str]], depth: int, current: str) -> Iterator[Folder]:
    """Each root's children. A folder whose one child holds nearly all of it is shown as that child."""
    children: dict[tuple[str, ...], dict[tuple[str, ...], Counter[str]]] = defaultdict(dict)
    for path, by_run in sizes.items():
        children[path[: depth + 1]][path] = by_run
    for path, inside in children.items():
        by_run = sum(inside.values(), Counter[str]())
        deeper = _folders(inside, depth + 1, current) if len(path) > depth else ()
        if main := next((one for one in deeper if one.size >= _MOST_OF_A_FOLDER * by_run.total()), None):
            yield main
            continue
        earlier = Counter({run: size for run, size in by_run.items() if run not in ("", current)})
        name = max(earlier, key=earlier.__getitem__, default="")
        shown = os.fsencode("/".join(path)).decode(errors="replace")[-TEXT_LIMIT:]
        yield Folder(shown, by_run.total(), name, earlier.total())
