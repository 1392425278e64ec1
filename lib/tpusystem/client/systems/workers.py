"""Chooses workers by the notation that status uses: `0-2,5`, or `1/0-3` for slice 1."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tpusystem.api.system_status import SystemStatus
from tpusystem.model.errors import InvalidSpec, quoted
from tpusystem.model.run_folders import worker_name
from tpusystem.model.worker_ranges import as_ranges

MAX_STREAMS = 256

_PART = re.compile(r"(?:([0-9]{1,6})/)?([0-9]{1,6})(?:-([0-9]{1,6}))?")


@dataclass(frozen=True)
class Selection:
    ranges: tuple[tuple[int, range], ...] | None
    """Pairs of a slice and its workers' ids. None means all workers."""

    @classmethod
    def parse(cls, text: str) -> "Selection":
        if text.strip().lower() == "all":
            return cls(None)
        ranges, slice_index = [], 0
        for part in re.split(r"[,\s]+", text.strip()):
            match = _PART.fullmatch(part)
            if not match or int(match[3] or match[2]) < int(match[2]):
                raise InvalidSpec(
                    f"{quoted(text)} names no workers. Write `all`, ids such as 0,2-3, or 1/0-3 for slice 1."
                )
            slice_index = int(match[1] or slice_index)
            ranges.append((slice_index, range(int(match[2]), int(match[3] or match[2]) + 1)))
        return cls(tuple(ranges))

    def check(self, slices: int, hosts: int, most: int | None = MAX_STREAMS) -> None:
        """Raises `InvalidSpec` unless these can be streamed from a system with `hosts` in each slice."""
        for index, ids in self.ranges or ():
            if index >= slices or ids[-1] >= hosts:
                where = f"slices 0 to {slices - 1}, each with " if slices > 1 else "one slice, with "
                raise InvalidSpec(
                    f"There is no worker {index}/{ids[-1]}: the system has {where}workers 0 to {hosts - 1}."
                )
        count = sum(self.covers(index, worker) for index in range(slices) for worker in range(hosts))
        if most and count > most:
            raise InvalidSpec(
                f"Each worker's output takes a connection, and {count:,} is over the limit of {most}. "
                "Name fewer, such as 0-7, or read the rest in the cluster's logging."
            )

    def covers(self, slice_index: int, worker: int) -> bool:
        return self.ranges is None or any(
            index == slice_index and worker in ids for index, ids in self.ranges
        )

    def covers_name(self, name: str) -> bool:
        match = _PART.fullmatch(name)
        return match is not None and self.covers(int(match[1] or 0), int(match[2]))

    def pods(self, status: SystemStatus) -> dict[str, str]:
        """The chosen workers' pods, each with the worker's name."""
        slices = status.slices or ()
        return {
            worker.pod: worker_name(index, worker.id, len(slices))
            for index, entry in enumerate(slices)
            for worker in entry.workers or ()
            if self.covers(index, worker.id)
        }


def in_order(workers: Iterable[str]) -> list[str]:
    return sorted(workers, key=lambda name: [int(number) for number in name.split("/")])


def named(workers: Sequence[str]) -> str:
    return f"worker{'s' * (len(workers) > 1)} {as_ranges(workers)}"
