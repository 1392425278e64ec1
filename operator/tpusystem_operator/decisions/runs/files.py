"""What a run's status says of its logs and files: where they are, and excerpts of the logs."""

from collections.abc import Sequence
from pathlib import Path

from tpusystem.api.run import LogExcerpt, RunStatus, RunStorage, TPURun
from tpusystem.api.storage import runs_folder_of
from tpusystem.model import wire
from tpusystem.model.environment import OUTPUT_DIR
from tpusystem.model.run_folders import run_folders, worker_name
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.manifests.pods import Pods, claim_in


def storage(draft: Draft, run: TPURun) -> RunStorage | None:
    folder, resolved = runs_folder_of(draft.spec, draft.status.pods), draft.resolved
    if not folder:
        return None
    if not draft.pods_match_spec:
        # An edit has a mistake in it, so nothing says which volumes the pods have.
        return draft.status_of(run).storage if run.system == draft.system.metadata.name else None
    pods = Pods(draft.system, resolved, draft.pods)
    reader = pods.reader(pods.mount_of(folder))
    size = {"slices": draft.size.slices, "hosts": draft.shape.hosts}
    return RunStorage(runs_folder=folder, python=draft.spec.python, reader=reader, **size)


def lost_in_a_move(draft: Draft, run: TPURun, before: RunStatus) -> str | None:
    """What a run that has just started on another system has left behind."""
    start = f"Attempt {draft.status_of(run).attempt} is on {draft.system.metadata.name}, without"
    if before.storage and _place_of(before.storage) != _place_of(draft.status_of(run).storage):
        return (
            f"{start} what the run wrote to {before.storage.runs_folder} on {run.system}. "
            "Give both systems the same runsFolder, on the same volume."
        )
    if before.ranks_with_files:
        storage = "" if before.storage else " once the namespace has storage: `kubectl tpu storage create`"
        return (
            f"{start} the files that the run wrote on the pods of {run.system}. "
            f"Files in ${OUTPUT_DIR} outlast pods{storage}."
        )
    return None


def lost_with_its_storage(draft: Draft, run: TPURun, before: RunStatus) -> str | None:
    """For a run that has just started again on the same system."""
    status = draft.status_of(run)
    if before.storage is None or _place_of(before.storage) == _place_of(status.storage):
        return None
    return (
        f"Attempt {status.attempt} is without what the run wrote to {before.storage.runs_folder}: "
        "its system's pods no longer mount that storage."
    )


def output_path(run: TPURun, status: RunStatus) -> str:
    runs_folder = status.storage.runs_folder if status.storage else None
    earlier = status.resumes.outputs_of if status.resumes and status.resumes.in_storage else None
    owner = earlier or run.metadata
    return str(run_folders(Path(wire.WORK), runs_folder, owner.name, owner.uid, "0")[-1].output)


def _place_of(storage: RunStorage | None) -> object:
    """Where the folder really is, whatever the template calls its volume."""
    if storage is None:
        return None
    spec = storage.reader.get("spec", {})
    mount = spec["containers"][0]["volumeMounts"][0]
    sources = (volume | {"name": ""} for volume in spec["volumes"] if volume["name"] == mount["name"])
    # A claim that was deleted and made again has the same name, and other files.
    claim = claim_in(storage.reader.get("metadata", {}).get("annotations", {}))
    return storage.runs_folder.removeprefix(mount["mountPath"]), mount.get("subPath"), list(sources), claim


def note_files(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> None:
    mask = ranks_with_files(draft, run)
    for rank, worker in enumerate(workers):
        if worker.attempt and worker.attempt.has_files:
            mask |= 1 << rank
    amend(draft, run, ranks_with_files=f"{mask:x}" if mask else None)


def ranks_with_files(draft: Draft, run: TPURun) -> int:
    try:
        return int(draft.status_of(run).ranks_with_files or "0", 16)
    except ValueError:
        return 0


def keep_excerpts(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> None:
    """Call this after the outcome is in the draft. A session's output is private, so none is kept."""
    if run.spec.session:
        return
    status = draft.status_of(run)
    failure = status.failure
    culprit = failure.pod if failure and failure.attempt == status.attempt else None
    new = []
    for worker in workers:
        # After a restart of the container, the new agent sends the excerpt.
        sent = worker.last.report.excerpt if worker.last else None
        pod = worker.status.pod
        if (
            pod in (status.output_pod, culprit)
            and sent
            and (sent.uid, sent.attempt) == (run.metadata.uid, status.attempt)
        ):
            name = worker_name(worker.slice_index, worker.status.id, draft.size.slices)
            new.append(LogExcerpt(attempt=status.attempt, worker=name, pod=pod, data=sent.data))

    def stays(old: LogExcerpt) -> bool:
        is_the_start = old.attempt == 1 and old.worker == status.output_worker
        is_the_culprits = failure is not None and (old.attempt, old.pod) == (failure.attempt, failure.pod)
        return old.attempt < status.attempt and (is_the_start or is_the_culprits)

    amend(draft, run, excerpts=(*filter(stays, status.excerpts or ()), *new) or None)
