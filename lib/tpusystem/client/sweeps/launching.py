"""Submits many runs at once: a sweep, or reruns of runs that have ended."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tpusystem.api.run import TPURun
from tpusystem.api.selectors import Selector, check_labels
from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kube.kinds import check_name
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Server
from tpusystem.client.runs.destination import Destination, find_destination
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import NewRun, Runs, check_requirements
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.sweeps.sweep_values import check_use, cross, filled_in
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.client.systems.own_secrets import own_values
from tpusystem.client.systems.specs import run_spec
from tpusystem.client.systems.waiting import Progress
from tpusystem.client.upload.chunks import ChunkStore
from tpusystem.client.upload.file_choice import FileChoice, NewCode
from tpusystem.client.upload.packing import CodeTree, packed
from tpusystem.client.upload.source import git_source_of
from tpusystem.model import labels
from tpusystem.model.archive import Archive
from tpusystem.model.errors import InvalidSpec

_LONGEST_STEM = 40
_NOT_REPEATED = ("archive", "cancel", "download", "owner", "ownSecrets")


class Sweeps:
    def __init__(self, server: Server, namespace: str, systems: Systems, runs: Runs) -> None:
        self._server = server
        self._namespace = namespace
        self._systems = systems
        self._runs = runs

    def start(
        self,
        destination: Destination,
        fields: Mapping[str, Any],
        code: CodeTree,
        values: Mapping[str, Iterable[object]],
        name: str | None = None,
        run_labels: Mapping[str, str] | None = None,
        max_parallel: int | None = None,
        progress: Progress | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> RunSet:
        points = cross(values)
        common = run_spec({"owner": self._runs.owner, **fields, **destination.fields})
        check_use(common, points)
        if "stdin" in common:
            raise InvalidSpec("A sweep's runs cannot take input.")
        check_requirements(common, code)
        stem = (
            "sweep" if destination.selector is not None else labels.shorten(destination.stem, _LONGEST_STEM)
        )
        marks = {labels.SWEEP: f"{stem}-{secrets.token_hex(3)}" if name is None else check_name(name)}
        check_labels(marks)
        selector = Selector(match_labels=marks)
        if name and RunSet(self._server, self._namespace, selector).runs():
            raise Conflict(f"The sweep {name} exists. Choose another name, or delete its runs.")
        new, all_labels, own = [], {**(run_labels or {}), **marks}, own_values(fields)
        for index, point in enumerate(points):
            place = {"index": index, "values": point, "max_parallel": max_parallel}
            spec = run_spec({**filled_in(common, point), "sweep": place})
            new.append(
                NewRun(spec, f"{marks[labels.SWEEP]}-{index}", None, all_labels, annotations or {}, own)
            )
        with self._runs.submitting(destination, new, packed(code), progress) as created:
            return RunSet(self._server, self._namespace, selector, created)

    def rerun(self, runs: Sequence[Run], new_code: NewCode | None = None) -> list[Run]:
        """Submits these ended runs again. Without `new_code`, each gets the code that it had."""
        groups: dict[tuple[str, str, str | FileChoice | None], list[Run]] = defaultdict(list)
        for run in runs:
            old = _repeatable(run)
            code_key = old.spec.archive if new_code is None else new_code.choice_after(old)
            groups[old.spec.system, str(old.spec.system_selector), code_key].append(run)
        created = list[Run]()
        with ExitStack() as until_returned:
            for peers in groups.values():
                first = parse(TPURun, peers[0].resource)
                destination = self._destination_of(first)
                if new_code is None:
                    new = [self._repetition(run, {}, None) for run in peers]
                    archive = self._code_of(first, destination)
                else:
                    choice = new_code.choice_after(first)
                    source = None if choice.only_included else git_source_of(new_code.directory)
                    new = [self._repetition(run, {"source": source}, choice) for run in peers]
                    code = choice.scan(new_code.directory)
                    for one in new:
                        check_requirements(one.spec, code)
                    archive = packed(code)
                created += until_returned.enter_context(self._runs.submitting(destination, new, archive))
        return created

    def _destination_of(self, run: TPURun) -> Destination:
        if not (name := run.spec.system):
            return find_destination(self._systems, run.spec.system_selector or Selector())
        if system := self._systems.find(name):
            return Destination([system])
        raise NotFound(
            f"TPUSystem {name}, on which {run.metadata.name} ran, is gone. The run's code is kept: "
            f"create the system again with `kubectl tpu init {name} ...`, and then rerun."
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

    def _repetition(self, run: Run, changes: Mapping[str, Any], choice: FileChoice | None) -> NewRun:
        """The secrets are looked up again, so the rerun gets the values of whoever submits it."""
        old = parse(TPURun, run.resource)
        fields = {key: value for key, value in run.resource["spec"].items() if key not in _NOT_REPEATED}
        fields |= {"owner": self._runs.owner, "secrets": old.spec.secret_names or None, **changes}
        annotations = {labels.RERUN_OF: old.metadata.uid}
        if choice:
            annotations |= choice.annotations()
        elif record := old.metadata.annotations.get(labels.FILE_CHOICE):
            annotations[labels.FILE_CHOICE] = record
        sweep = old.metadata.labels.get(labels.SWEEP)
        stem = f"{sweep.lower()}-{old.spec.sweep.index}" if sweep and old.spec.sweep else None
        return NewRun(run_spec(fields), None, stem, old.metadata.labels, annotations, own_values(fields))


def _repeatable(run: Run) -> TPURun:
    parsed = parse(TPURun, run.resource)
    if not parsed.status.finished:
        raise Conflict(f"TPURun {run.name} has not ended. To stop it: kubectl tpu cancel {run.name}")
    if parsed.spec.session or parsed.spec.stdin:
        raise Conflict(f"TPURun {run.name} took its input from its client, so it cannot be rerun.")
    return parsed
