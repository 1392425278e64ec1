"""A system's hosts at their places in the mesh, each classed by how one reading compares with the median."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tpusystem.api.common import Culprit
from tpusystem.api.system_status import SystemStatus, Worker
from tpusystem.api.watching import Survey, SurveyedWorker
from tpusystem.model.run_folders import worker_name
from tpusystem_cli.views.survey import READINGS

LEVELS = {
    "lowest": ("\u25bc", "over 25% below the median"),
    "low": ("\u25bf", "5 to 25% below"),
    "usual": ("", "within 5%"),
    "high": ("\u25b5", "5 to 25% above"),
    "highest": ("\u25b2", "over 25% above"),
    "unread": ("", "no reading"),
    "silent": ("?", "no answer"),
    "culprit": ("\u2715", "at fault, now or in the last failure"),
}
"""Each one's sign and meaning."""

_MOST_LABELLED = 64


@dataclass(frozen=True)
class Host:
    name: str
    node: str
    column: int
    row: int
    level: str
    reading: str


@dataclass(frozen=True)
class Layer:
    title: str
    hosts: Sequence[Host]

    @property
    def culprits(self) -> list[str]:
        return [host.name for host in self.hosts if host.level == "culprit"]


@dataclass(frozen=True)
class Mesh:
    layers: Sequence[Layer]
    is_labelled: bool
    """Otherwise there are so many hosts that each is a small square."""


def mesh_of(status: SystemStatus, survey: Survey | None, reading: str, culprits: Iterable[Culprit]) -> Mesh:
    slices, layers = status.slices or (), []
    surveyed = {(one.slice, one.worker): one for one in survey.workers} if survey else {}
    median = getattr(survey.median, reading) if survey else None
    blamed = {(one.slice, one.worker, one.node) for one in culprits}
    for index, entry in enumerate(slices):
        places = _places(entry.workers or ())
        by_depth = defaultdict(list)
        for worker in entry.workers or ():
            column, row, depth = places[worker.id]
            level, text = _level(surveyed.get((index, worker.id)), reading, median)
            # After a move, the worker of that id is another machine.
            if blamed & {(index, worker.id, worker.node), (index, worker.id, None)}:
                level = "culprit"
            by_depth[depth].append(
                Host(worker_name(index, worker.id, len(slices)), worker.node, column, row, level, text)
            )
        for depth, hosts in sorted(by_depth.items()):
            title = [f"slice {index}"] * (len(slices) > 1) + [f"z={depth}"] * (len(by_depth) > 1)
            layers.append(Layer(", ".join(title), hosts))
    return Mesh(layers, sum(len(layer.hosts) for layer in layers) <= _MOST_LABELLED)


def _places(workers: Sequence[Worker]) -> Mapping[int, tuple[int, int, int]]:
    """Until the checks have found their places, hosts stand in the order of their ids."""
    origins = {worker.id: worker.origin for worker in workers if worker.origin}
    if len(origins) < len(workers):
        side = math.ceil(math.sqrt(len(workers)))
        return {worker.id: (at % side + 1, at // side + 1, 0) for at, worker in enumerate(workers)}
    xs, ys = (
        {value: at for at, value in enumerate(sorted({one[axis] for one in origins.values()}), 1)}
        for axis in (0, 1)
    )
    return {worker: (xs[x], ys[y], z) for worker, (x, y, z) in origins.items()}


def _level(worker: SurveyedWorker | None, reading: str, median: float | None) -> tuple[str, str]:
    if worker and not worker.answered:
        return "silent", "no answer"
    value = getattr(worker.readings, reading) if worker else None
    if value is None or median is None:
        return "unread", ""
    text = READINGS[reading][1](value)
    if abs(value - median) <= 0.05 * median:
        return "usual", text
    is_far = abs(value - median) > 0.25 * median
    return ("high" if value > median else "low") + "est" * is_far, text
