"""Submits a sweep."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from tpusystem.api.selectors import Selector, check_labels
from tpusystem.client.errors import Conflict
from tpusystem.client.kube.kinds import check_name
from tpusystem.client.kube.server import Server
from tpusystem.client.runs.destination import Destination
from tpusystem.client.runs.submission import NewRun, Runs, check_requirements, with_code
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.sweeps.sweep_values import check_use, cross, filled_in
from tpusystem.client.systems.own_secrets import own_values
from tpusystem.client.systems.specs import run_spec
from tpusystem.client.systems.waiting import Progress
from tpusystem.client.upload.packing import CodeTree
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec

_LONGEST_STEM = 40


class Sweeps:
    def __init__(self, server: Server, namespace: str, runs: Runs) -> None:
        self._server = server
        self._namespace = namespace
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
        common = run_spec({"owner": self._runs.owner, **with_code(fields, code), **destination.fields})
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
            place = {"index": index, "size": len(points), "values": point, "max_parallel": max_parallel}
            spec = run_spec({**filled_in(common, point), "sweep": place})
            new.append(
                NewRun(spec, f"{marks[labels.SWEEP]}-{index}", None, all_labels, annotations or {}, own)
            )
        with self._runs.submitting(
            destination, new, self._runs.pack(code, destination.systems), progress
        ) as created:
            return RunSet(self._server, self._namespace, selector, created)
