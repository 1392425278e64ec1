"""Turns the names that a run is to come after, of runs and of sweeps, into the names of runs that exist."""

import warnings
from collections.abc import Iterable, Sequence

from tpusystem.api.pipelines import MOST_PREDECESSORS
from tpusystem.api.run import TPURun
from tpusystem.api.run_lists import not_rerun
from tpusystem.client.errors import ClusterWarning, Conflict, NotFound
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.parsing import parse, parse_each
from tpusystem.client.kube.server import Server
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec


def resolve(server: Server, namespace: str, names: Iterable[str], system: str | None) -> list[str]:
    """A manifest may name a run that comes later. On a command line, that is a typing error."""
    runs = {run.metadata.name: run for name in names for run in _meant_by(server, namespace, name)}
    if len(runs) > MOST_PREDECESSORS:
        raise InvalidSpec(f"A run can come after {MOST_PREDECESSORS:,} others, and these are {len(runs):,}.")
    for name, run in runs.items():
        if run.status.attempt and not (run.status.finished or run.status.storage) and run.system != system:
            message = (
                f"{name} has no storage, so if it writes outputs, only a run on {run.system} can follow it."
            )
            warnings.warn(message, ClusterWarning, stacklevel=2)
            break
    return list(runs)


def _meant_by(server: Server, namespace: str, name: str) -> Sequence[TPURun]:
    if run := server.find(RUNS.path(namespace, name)):
        return [parse(TPURun, run)]
    selector = f"{labels.SWEEP}={name}"
    members = (
        server.items(RUNS.path(namespace), labelSelector=selector) if name == labels.shorten(name) else []
    )
    latest = not_rerun(parse_each(TPURun, members))
    if not latest:
        raise NotFound(f"There is no run or sweep {name} to come after. `kubectl tpu runs` lists them.")
    places = [run.spec.sweep for run in latest if run.spec.sweep]
    present, size = len({place.index for place in places}), max((one.size or 0 for one in places), default=0)
    if present < size:
        raise Conflict(
            f"The sweep {name} has only {present:,} of its {size:,} runs: it is still being submitted, or "
            "some were deleted. Wait, or name the runs themselves."
        )
    return latest
