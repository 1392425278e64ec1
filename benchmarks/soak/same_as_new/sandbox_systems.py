"""A system of two hosts in a sandbox, driven through the client."""

import itertools
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil

import tpusystem
from benchmarks.soak.same_as_new.project import ProjectRun, install_image
from benchmarks.soak.same_as_new.search import RunOutcome
from tpusystem.client.client import Client
from tpusystem.model.labels import SYSTEM, WORKER_CONTAINER
from tpusystem_sandbox.sandbox import Sandbox

POOL = "v5e:2x4:4"
_TIMEOUT_SECONDS = 300


class SandboxSystem:
    def __init__(self, sandbox: Sandbox, namespace: str, pool: str, folder: Path) -> None:
        """`pool` has the shape `POOL`, and gives the system its name. `folder` is for its own use."""
        self._sandbox, self._namespace, self._name = sandbox, namespace, pool
        self._folder = folder
        self._turns = itertools.count()
        self._client: Client = tpusystem.connect(namespace, kubeconfig=sandbox.kubeconfig)
        install_image(folder / "image")
        (folder / "project").mkdir()
        worker = {
            "name": WORKER_CONTAINER,
            "env": [{"name": "PYTHONPATH", "value": "/image"}],
            "volumeMounts": [{"name": "image", "mountPath": "/image"}],
        }
        volume = {"name": "image", "hostPath": {"path": str(folder / "image")}}
        self._spec: dict[str, Any] = {
            "node_pools": [pool],
            "template": {"spec": {"containers": [worker], "volumes": [volume]}},
        }

    def start(self) -> None:
        self._client.initialize_system(self._name, "v5e", "2x4", timeout=_TIMEOUT_SECONDS, **self._spec)

    def close(self) -> None:
        self._client.close()

    def run_on_new_pods(self, run: ProjectRun) -> RunOutcome:
        self.start()
        try:
            return self.run(run, "Fresh")
        finally:
            self._client.shutdown_system(self._name, discard=True)

    def run(self, run: ProjectRun, start: str) -> RunOutcome:
        spec: dict[str, Any] = {
            "requirements": run.requirements,
            "setup": run.setup,
            "secrets": dict(run.secrets),
        }
        submitted = self._client.run(
            self._name,
            run.command,
            directory=self._edited_project(run),
            env=run.env,
            start=start,
            **{name: value for name, value in spec.items() if value},
        )
        failure = submitted.wait(_TIMEOUT_SECONDS, check=False).failure
        out, err = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for line in submitted.output("all"):
            (err if line.is_error else out)[str(line.worker)].append(line.text)
        if failure:
            refusal = failure.message if failure.reason == "StartFailed" else None
            return RunOutcome(out, err, {}, failure.exit_code, refusal)
        with tempfile.TemporaryDirectory() as fetched:
            submitted.download(local=fetched, workers="all")
            files = {path.name: path.read_text() for path in Path(fetched).rglob("*") if path.is_file()}
        return RunOutcome(out, err, files, 0, None)

    def replace_a_pod(self) -> None:
        pods = self._pods()
        self._sandbox.kubectl("-n", self._namespace, "delete", "pod", pods[next(self._turns) % len(pods)])
        self._client.check_system(self._name, timeout=_TIMEOUT_SECONDS)

    def agents(self) -> list[psutil.Process]:
        pids = (self._sandbox.container_pids(self._namespace, pod) for pod in self._pods())
        return [psutil.Process(first) for first, *_ in pids]

    def _pods(self) -> list[str]:
        query = "get", "pods", "-l", f"{SYSTEM}={self._name}", "-o", "json"
        listing = json.loads(self._sandbox.kubectl("-n", self._namespace, *query).stdout)
        return [pod["metadata"]["name"] for pod in listing["items"]]

    def _edited_project(self, run: ProjectRun) -> Path:
        """Edits in place, as people do, so that the client's cache of the folder is tested too."""
        project, wanted = self._folder / "project", run.all_files
        for path in [path for path in project.rglob("*") if path.is_file()]:
            if path.read_bytes() != wanted.get(str(path.relative_to(project))):
                path.unlink()
        for name, content in wanted.items():
            if not (path := project / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return project
