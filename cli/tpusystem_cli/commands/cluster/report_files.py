"""Gathers the files of a bug report. It never reads a Secret or a ConfigMap."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from tpusystem.client.client import Client
from tpusystem.client.diagnostics.versions import OPERATOR_SELECTOR
from tpusystem.client.errors import ClusterError
from tpusystem.client.kube import kinds
from tpusystem.client.kube.run_listing import system_of
from tpusystem.client.kube.server import Resource
from tpusystem.model import labels, marks
from tpusystem_cli.commands.cluster.doctor_checks import run_checks
from tpusystem_cli.commands.cluster.redaction import Redactor
from tpusystem_cli.console.formats import Format, dump

_PODS_PER_SYSTEM = 16
_LOG_LINES = 2000


def gather(client: Client, system: str | None, program_output: bool) -> dict[str, str]:
    """Text by path. What cannot be read is listed in missing.txt."""
    return _ReportFiles(client, program_output).gather(system)


def _blamed_pods(system: Resource, runs: list[Resource]) -> set[str]:
    culprits = list(system.get("status", {}).get("lastFailure", {}).get("culprits", ()))
    for status in (run.get("status", {}) for run in runs):
        culprits += [status.get("failure", {}), *status.get("report", {}).get("culprits", ())]
    return {culprit["pod"] for culprit in culprits if "pod" in culprit}


class _ReportFiles:
    def __init__(self, client: Client, program_output: bool) -> None:
        self._client = client
        self._redactor = Redactor(program_output)
        self._data: dict[str, object] = {}
        self._logs: dict[str, str] = {}
        self._missing: list[str] = []

    def gather(self, name: str | None) -> dict[str, str]:
        client, namespace = self._client, self._client.namespace
        self._data["doctor"] = run_checks(client).to_data()
        self._data["client"] = {"tpusystem": version("tpusystem"), "python": platform.python_version()}
        systems = [client.systems.get(name)] if name else self._list(kinds.SYSTEMS, namespace)
        runs = [run for run in self._list(kinds.RUNS, namespace) if name in (None, system_of(run))]
        pods = [pod for system in systems for pod in self._pods_to_report(system, _blamed_pods(system, runs))]
        operators = self._list(kinds.PODS, None, f"{OPERATOR_SELECTOR},!{labels.SYSTEM}")
        subjects = {resource["metadata"]["uid"] for resource in [*systems, *runs, *pods]}
        events = [
            e for e in self._list(kinds.EVENTS, namespace) if e["involvedObject"].get("uid") in subjects
        ]
        hosts = {pod["spec"].get("nodeName") for pod in pods}
        nodes = [
            n for n in self._list(kinds.NODES, None, labels.ACCELERATOR) if n["metadata"]["name"] in hosts
        ]
        deployments = self._list(kinds.DEPLOYMENTS, None, OPERATOR_SELECTOR)

        self._data |= self._redactor.resource({"systems": systems, "runs": runs}, remember=True)
        self._data |= self._redactor.resource(
            {"pods": pods, "events": events, "nodes": nodes, "operator": [*deployments, *operators]}
        )
        for pod in pods:
            self._read_logs(pod, labels.WORKER_CONTAINER)
        for pod in operators:
            self._read_logs(pod, pod["spec"]["containers"][0]["name"])
        texts = self._logs | ({"missing.txt": "\n".join(self._missing) + "\n"} if self._missing else {})
        return {
            **{
                f"{key}.yaml": dump(self._redactor.strings(data), Format.YAML)
                for key, data in self._data.items()
            },
            **{path: self._redactor.text(text) for path, text in texts.items()},
        }

    def _list(
        self, kind: kinds.ResourceKind, namespace: str | None, selector: str | None = None
    ) -> list[Resource]:
        with self._optional(kind.plural):
            return list(self._client.server.items(kind.path(namespace), labelSelector=selector))
        return []

    def _pods_to_report(self, system: Resource, culprits: set[str]) -> list[Resource]:
        """Culprits first, then pods that do not run."""
        selector = f"{labels.SYSTEM}={labels.shorten(system['metadata']['name'])}"
        pods = self._list(kinds.PODS, self._client.namespace, selector)
        pods.sort(
            key=lambda pod: (pod["metadata"]["name"] not in culprits, pod["status"]["phase"] == "Running")
        )
        return pods[:_PODS_PER_SYSTEM]

    def _read_logs(self, pod: Resource, container: str) -> None:
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        states = pod["status"].get("containerStatuses", ())
        restarted = any(state["name"] == container and state["restartCount"] for state in states)
        for previous in (False, True) if restarted else (False,):
            query = {"container": container, "tailLines": _LOG_LINES, "previous": str(previous).lower()}
            with self._optional(f"the log of {name}"):
                batches = self._client.server.lines(f"{kinds.PODS.path(namespace, name)}/log", query)
                lines = (line.decode(errors="replace") for batch in batches for line in batch)
                path = f"logs/{name}{'.previous' if previous else ''}.log"
                self._logs[path] = "".join(f"{line}\n" for line in lines if self._may_keep(line))

    def _may_keep(self, line: str) -> bool:
        marked = marks.parse(line)
        printed_by_a_run = marked is not None and marked.kind in (marks.LineKind.OUT, marks.LineKind.ERR)
        return self._redactor.keep_program_output or not printed_by_a_run

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            self._missing.append(f"{what}: {error}")
