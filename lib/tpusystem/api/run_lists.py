"""Orders and counts several runs, as the client shows them and the operator announces them."""

from collections import Counter
from collections.abc import Iterable

from tpusystem.api.run import RunPhase, TPURun, queue_order
from tpusystem.model import labels


def oldest_first(runs: Iterable[TPURun]) -> list[TPURun]:
    return sorted(runs, key=lambda run: queue_order(run.metadata, run.status.queued_time))


def not_rerun(runs: Iterable[TPURun]) -> list[TPURun]:
    """Leaves out the runs that were rerun. In a sweep, a rerun takes the place of the run it repeats."""
    ordered = oldest_first(runs)
    repeated = {run.metadata.annotations.get(labels.RERUN_OF) for run in ordered}
    sweeps: dict[str, int] = {}
    for place, run in enumerate(ordered):
        sweeps.setdefault(_group(run), place)
    latest = (run for run in ordered if run.metadata.uid not in repeated)
    return sorted(
        latest, key=lambda run: (sweeps[_group(run)], run.spec.sweep.index if run.spec.sweep else 0)
    )


def count_by_phase(runs: Iterable[TPURun]) -> str:
    """Such as `3 succeeded, 1 failed`."""
    phases = Counter(run.status.phase or RunPhase.QUEUED for run in runs)
    return ", ".join(f"{phases[phase]:,} {phase.value.lower()}" for phase in RunPhase if phases[phase])


def _group(run: TPURun) -> str:
    return run.metadata.labels.get(labels.SWEEP) or run.metadata.uid
