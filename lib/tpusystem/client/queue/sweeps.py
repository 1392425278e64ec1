"""Submits many runs at once: a sweep, or runs that have ended, once more."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tpusystem.api.run import Source, TPURun
from tpusystem.api.selectors import Selector, check_labels
from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kinds import check_name
from tpusystem.client.packing import packed
from tpusystem.client.parsing import parse
from tpusystem.client.pieces import Pieces
from tpusystem.client.queue.destination import Destination, find_destination
from tpusystem.client.queue.run_set import RunSet
from tpusystem.client.queue.sweep_values import check_use, cross, filled_in
from tpusystem.client.run import Run
from tpusystem.client.runs import NewRun, Runs, check_requirements
from tpusystem.client.server import Server
from tpusystem.client.specs import run_spec
from tpusystem.client.systems import Progress, Systems
from tpusystem.model import labels
from tpusystem.model.archive import Archive, File
from tpusystem.model.errors import InvalidSpec

_LONGEST_STEM = 40
_NOT_REPEATED = ("archive", "cancel", "owner")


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
        code: Sequence[File],
        values: Mapping[str, Iterable[object]],
        name: str | None = None,
        run_labels: Mapping[str, str] | None = None,
        max_parallel: int | None = None,
        progress: Progress | None = None,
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
        new = []
        for index, point in enumerate(points):
            place = {"index": index, "values": point, "max_parallel": max_parallel}
            spec = run_spec({**filled_in(common, point), "sweep": place})
            new.append(NewRun(spec, f"{marks[labels.SWEEP]}-{index}", labels={**(run_labels or {}), **marks}))
        with self._runs.submitting(destination, new, packed(code), progress) as created:
            return RunSet(self._server, self._namespace, selector, created)

    def rerun(
        self, runs: Sequence[Run], code: Sequence[File] | None = None, source: Source | None = None
    ) -> list[Run]:
        """New runs like these, which must have ended. Without `code`, each has the code that it had."""
        groups: dict[tuple[str, str, str | None], list[Run]] = defaultdict(list)
        for run in runs:
            spec = _repeatable(run).spec
            groups[spec.system, str(spec.system_selector), spec.archive].append(run)
        given, created = packed(code or ()), list[Run]()
        with ExitStack() as until_returned:
            for peers in groups.values():
                first = parse(TPURun, peers[0].resource)
                where = first.spec.system or first.spec.system_selector or Selector()
                destination = find_destination(self._systems, where)
                archive = self._code_of(first, destination) if code is None else given
                new = [self._repetition(run, code, source) for run in peers]
                created += until_returned.enter_context(self._runs.submitting(destination, new, archive))
        return created

    def _code_of(self, run: TPURun, destination: Destination) -> Archive | None:
        if run.spec.archive is None:
            return None
        if archive := Pieces(self._server, self._namespace, destination.store).read(run.spec.archive):
            return archive
        raise NotFound(
            f"The code of {run.metadata.name} is no longer kept: later code has replaced it. "
            "Send it again from its folder, with --new-code."
        )

    def _repetition(self, run: Run, code: Sequence[File] | None, source: Source | None) -> NewRun:
        old = parse(TPURun, run.resource)
        fields = {key: value for key, value in run.resource["spec"].items() if key not in _NOT_REPEATED}
        spec = run_spec(fields | {"owner": self._runs.owner} | ({} if code is None else {"source": source}))
        if code is not None:
            check_requirements(spec, code)
        sweep = old.metadata.labels.get(labels.SWEEP)
        stem = f"{sweep.lower()}-{old.spec.sweep.index}" if sweep and old.spec.sweep else None
        return NewRun(spec, None, stem, old.metadata.labels, {labels.RERUN_OF: old.metadata.uid})


def _repeatable(run: Run) -> TPURun:
    parsed = parse(TPURun, run.resource)
    if not parsed.status.finished:
        raise Conflict(f"TPURun {run.name} has not ended. To stop it: kubectl tpu cancel {run.name}")
    if parsed.spec.session or parsed.spec.stdin:
        raise Conflict(f"TPURun {run.name} took its input from its client, so it cannot be rerun.")
    return parsed
