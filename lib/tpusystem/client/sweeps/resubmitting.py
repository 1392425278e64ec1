"""Submits runs that have ended again: from nothing, or to go on where they were."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.selectors import Selector
from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Server
from tpusystem.client.runs.destination import Destination, find_destination
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import NewRun, Runs, check_requirements
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.client.systems.own_secrets import own_values
from tpusystem.client.systems.specs import run_spec
from tpusystem.client.upload.chunks import ChunkStore
from tpusystem.client.upload.file_choice import FileChoice, NewCode
from tpusystem.client.upload.source import git_source_of
from tpusystem.model import labels
from tpusystem.model.archive import Archive

_NOT_REPEATED = ("archive", "cancel", "download", "owner", "ownSecrets", "resumeFrom")


class Resubmitter:
    def __init__(self, server: Server, namespace: str, systems: Systems, runs: Runs) -> None:
        self._server = server
        self._namespace = namespace
        self._systems = systems
        self._runs = runs

    def submit(self, runs: Sequence[Run], new_code: NewCode | None, resumes: bool) -> list[Run]:
        """Without `new_code`, each gets the code that it had."""
        groups: dict[tuple[str, str, str | FileChoice | None], list[Run]] = defaultdict(list)
        for run in runs:
            old = _repeatable(run)
            if resumes and (obstacle := self.obstacle_to_resuming(old)):
                raise Conflict(obstacle)
            code_key = old.spec.archive if new_code is None else new_code.choice_after(old)
            groups[_system_for(old, resumes), str(old.spec.system_selector), code_key].append(run)
        created = list[Run]()
        with ExitStack() as until_returned:
            for peers in groups.values():
                first = parse(TPURun, peers[0].resource)
                destination = self._destination_of(first, resumes)
                if new_code is None:
                    new = [self._repetition(run, {}, None, resumes) for run in peers]
                    archive = self._code_of(first, destination)
                else:
                    choice = new_code.choice_after(first)
                    source = None if choice.only_included else git_source_of(new_code.directory)
                    code = choice.scan(new_code.directory)
                    changes = {"source": source, "largeFiles": code.is_large or None}
                    new = [self._repetition(run, changes, choice, resumes) for run in peers]
                    for one in new:
                        check_requirements(one.spec, code)
                    archive = self._runs.pack(code, destination.systems)
                created += until_returned.enter_context(self._runs.submitting(destination, new, archive))
        return created

    def obstacle_to_resuming(self, run: TPURun) -> str | None:
        """The operator has the last word. This saves creating a run that it would refuse."""
        name, status = run.metadata.name, run.status
        if status.phase is RunPhase.SUCCEEDED:
            return (
                f"TPURun {name} has succeeded, so there is nothing to resume. `rerun` starts it from nothing."
            )
        if run.spec.resume_from and not status.resumes:
            return f"TPURun {name} never took over from {run.spec.resume_from}. Resume that one."
        latest = run
        while (successor := self._successor_of(latest)) is not None:
            latest = successor
        if latest is not run:
            later = latest.metadata.name
            can_go_on = latest.status.phase in (RunPhase.FAILED, RunPhase.CANCELLED)
            advice = f"kubectl tpu {'resume' if can_go_on else 'status'} {later}"
            return f"TPURun {name} has been resumed already, most recently by {later}: `{advice}`."
        return None

    def _successor_of(self, run: TPURun) -> TPURun | None:
        found = run.status.resumed_by and self._runs.find(run.status.resumed_by.name)
        other = parse(TPURun, found.resource) if found else None
        is_it = other and run.status.resumed_by and other.metadata.uid == run.status.resumed_by.uid
        return other if other and is_it and (other.status.resumes or not other.status.finished) else None

    def _destination_of(self, run: TPURun, resumes: bool) -> Destination:
        if not (name := _system_for(run, resumes)):
            return find_destination(self._systems, run.spec.system_selector or Selector())
        if system := self._systems.find(name):
            return Destination([system])
        raise NotFound(
            f"TPUSystem {name}, on which {run.metadata.name} ran, is gone. The run's code is kept: "
            f"create the system again with `kubectl tpu init {name} ...`, and try once more."
        )

    def _code_of(self, run: TPURun, destination: Destination) -> Archive | None:
        if run.spec.archive is None:
            return None
        if archive := ChunkStore(self._server, self._namespace, destination.store).read(run.spec.archive):
            return archive
        raise NotFound(
            f"The code of {run.metadata.name} is no longer in the cluster. "
            "Send it again from its folder, with --new-code."
        )

    def _repetition(
        self, run: Run, changes: Mapping[str, Any], choice: FileChoice | None, resumes: bool
    ) -> NewRun:
        """The secrets are looked up again, so the rerun gets the values of whoever submits it."""
        old = parse(TPURun, run.resource)
        fields = {key: value for key, value in run.resource["spec"].items() if key not in _NOT_REPEATED}
        fields |= {"owner": self._runs.owner, "secrets": old.spec.secret_names or None, **changes}
        if resumes:
            fields["resumeFrom"] = old.metadata.name
        if system := _system_for(old, resumes):
            fields = {key: value for key, value in fields.items() if key != "systemSelector"} | {
                "system": system
            }
        annotations = {labels.RERUN_OF: old.metadata.uid}
        if choice:
            annotations |= choice.annotations()
        elif record := old.metadata.annotations.get(labels.FILE_CHOICE):
            annotations[labels.FILE_CHOICE] = record
        sweep = old.metadata.labels.get(labels.SWEEP)
        stem = f"{sweep.lower()}-{old.spec.sweep.index}" if sweep and old.spec.sweep else None
        if resumes:
            stem = old.status.resumes.first.name if old.status.resumes else old.metadata.name
        return NewRun(run_spec(fields), None, stem, old.metadata.labels, annotations, own_values(fields))


def _system_for(run: TPURun, resumes: bool) -> str:
    """Without storage, a run goes on where its outputs are. Empty for any that its selector matches."""
    is_bound = resumes and run.status.attempt and not run.status.storage
    return run.system if is_bound else run.spec.system


def _repeatable(run: Run) -> TPURun:
    parsed = parse(TPURun, run.resource)
    if not parsed.status.finished:
        raise Conflict(f"TPURun {run.name} has not ended. To stop it: kubectl tpu cancel {run.name}")
    if parsed.spec.session or parsed.spec.stdin:
        raise Conflict(f"TPURun {run.name} took its input from its client, so it cannot be submitted again.")
    return parsed
