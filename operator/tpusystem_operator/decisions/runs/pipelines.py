"""Holds a run back until the runs that it comes after have succeeded, and ends it if one of them never will.

A name that no run has is waited for, since manifests are applied in any order. Once a run has been found,
status keeps its UID, so that its deletion is noticed even by an operator that was away.
"""

from collections.abc import Mapping, Sequence

from tpusystem.api.pipelines import Predecessor
from tpusystem.api.queue import awaits_predecessors
from tpusystem.api.resuming import RunReference
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system_status import ActiveRun
from tpusystem.model.errors import listed
from tpusystem.model.reports import MESSAGE_LIMIT
from tpusystem_operator.decisions.runs import queue, waiting
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import RunsDraft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.reasons import Remark, RunReason

_NAMED = 3


def advance(draft: RunsDraft, active: ActiveRun | None) -> None:
    for run in queue.waiting_runs(draft, active) if draft.index.followers else ():
        if awaits_predecessors(run.spec, draft.status_of(run)):
            if waiting.has_written_enough(draft):
                return
            _advance(draft, run)


def _advance(draft: RunsDraft, run: TPURun) -> None:
    runs, known = draft.index.by_name, {one.name: one.run for one in run.status.after or ()}
    found = {name: _find(name, known.get(name), runs) for name in run.spec.after or ()}
    obstacles = (_obstacle(run, name, one, known.get(name)) for name, one in found.items())
    seen = tuple(Predecessor(name=name, run=one and one.reference) for name, one in found.items())
    # Only a run that has just been found can close a circle.
    circle = _circle_through(run, runs) if seen != run.status.after else None
    if circle:
        chain = " after ".join(circle if len(circle) <= 8 else [*circle[:4], "...", *circle[-3:]])
        message = f"The run would wait for itself: {chain}. Take one of them out of the other's `after`."
        queue.fail(draft, run, Remark(RunReason.INVALID_SPEC, message))
    elif obstacle := next(filter(None, obstacles), None):
        queue.fail(draft, run, obstacle)
    elif why := _cause_to_wait(found):
        amend(draft, run, after=seen)
        waiting.explain(draft, run, why)
    else:
        amend(draft, run, after=tuple(_with_outputs(name, one) for name, one in found.items() if one))


def _find(name: str, known: RunReference | None, runs: Mapping[str, TPURun]) -> TPURun | None:
    """A run that has been resumed lives on in the one that resumed it."""
    run = _run_of(known, runs) if known else runs.get(name)
    if run and run.metadata.deletion_timestamp:
        return None
    for _ in runs:
        if not (run and (later := _run_of(run.status.resumed_by, runs))):
            break
        run = later
    return run


def _run_of(reference: RunReference | None, runs: Mapping[str, TPURun]) -> TPURun | None:
    run = runs.get(reference.name) if reference else None
    return run if run and run.reference == reference else None


def _obstacle(run: TPURun, name: str, earlier: TPURun | None, known: RunReference | None) -> Remark | None:
    start = f"The run was to start after {name}, "
    if earlier is None:
        return Remark(RunReason.PREDECESSOR_DELETED, f"{start}which has been deleted.") if known else None
    status = earlier.status
    if status.phase in (RunPhase.FAILED, RunPhase.CANCELLED):
        ending = "was cancelled." if status.phase is RunPhase.CANCELLED else f"has failed: {status.message}"
        # A rerun would have another name, which neither later runs nor a server's clients know.
        advice = (
            f"`kubectl tpu resume {earlier.metadata.name}`, and then "
            f"`kubectl tpu resume {run.metadata.name}`, each with --new-code if you have changed the code"
        )
        # A failure is quoted once, however long the chain of runs that it ends.
        if status.reason in (RunReason.PREDECESSOR_FAILED.value, RunReason.PREDECESSOR_DELETED.value):
            message = f"{start}which could not start: see `kubectl tpu status {earlier.metadata.name}`."
            message += f" Once that has been resumed: `kubectl tpu resume {run.metadata.name}`."
        else:
            message = f"{as_line(f'{start}which {ending}', MESSAGE_LIMIT)} To go on: {advice}."
        return Remark(RunReason.PREDECESSOR_FAILED, message)
    if status.phase is not RunPhase.SUCCEEDED or status.storage:
        return None
    if status.lost_outputs:
        return Remark(RunReason.INPUTS_OUT_OF_REACH, f"{start}but {status.lost_outputs}")
    if status.output_workers and run.spec.system != earlier.system:
        message = (
            f"{start}whose outputs are only on the pods of {earlier.system}. Submit it to that system by "
            "name, or run `kubectl tpu storage create` so that all systems share their outputs."
        )
        return Remark(RunReason.INPUTS_OUT_OF_REACH, message)
    return None


def _cause_to_wait(found: Mapping[str, TPURun | None]) -> Remark | None:
    if missing := [name for name, one in found.items() if one is None]:
        message = f"It comes after {listed(missing, limit=_NAMED)}, and waits for a TPURun of that name."
        return Remark(RunReason.PREDECESSOR_NOT_FOUND, message)
    if unfinished := [one.metadata.name for one in found.values() if one and not one.status.finished]:
        message = f"It waits for {listed(unfinished, limit=_NAMED)} to succeed."
        return Remark(RunReason.WAITING_FOR_PREDECESSORS, message)
    return None


def _circle_through(run: TPURun, runs: Mapping[str, TPURun]) -> Sequence[str] | None:
    """The names along it, from the run back to the run."""
    own, reached_from, pending = run.metadata.name, dict[str, str](), [run]
    while pending and own not in reached_from:
        later = pending.pop()
        for name in filter(None, [*(later.spec.after or ()), later.spec.resume_from]):
            if name not in reached_from and (earlier := runs.get(name)) and not earlier.status.finished:
                reached_from[name] = later.metadata.name
                pending.append(earlier)
    if own not in reached_from:
        return None
    names = [own, reached_from[own]]
    while names[-1] != own:
        names.append(reached_from[names[-1]])
    return names[::-1]


def _with_outputs(name: str, earlier: TPURun) -> Predecessor:
    status = earlier.status
    return Predecessor(
        name=name,
        run=earlier.reference,
        succeeded=True,
        in_storage=status.storage is not None,
        output_workers=None if status.storage else status.output_workers,
    )
