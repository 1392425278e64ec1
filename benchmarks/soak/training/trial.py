"""Strikes one run of the trainer with one fault after another, on two slices with a spare."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import tpusystem
from tpusystem.api.run import RunStatus
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import SystemStatus
from tpusystem.client.runs.run import Run
from tpusystem_sandbox.folder import write_atomically
from tpusystem_sandbox.sandbox import Sandbox

KINDS = (
    *("crash", "kill-in-a-save", "kill-in-a-save-to-storage", "agent-killed", "pod-deleted"),
    *("slice-lost", "both-slices-lost", "operator-killed", "cancelled-and-resumed"),
)
_SYSTEM = "training"
_NEVER = 10**9
_STEPS_BETWEEN_FAULTS = 30
# The hosts read the last step at different moments, so it must be further off than they can be apart.
_STEPS_TO_THE_END = 20
_PATIENCE_SECONDS = 240


class Training:
    def __init__(self, sandbox: Sandbox, namespace: str, shared: Path, topology: str) -> None:
        """The namespace must have storage."""
        self._sandbox, self._namespace, self._shared, self._topology = sandbox, namespace, shared, topology
        self._client = tpusystem.connect(namespace, kubeconfig=sandbox.kubeconfig)
        self._pool_of: dict[str, str] = {}
        self._slices_made = 0
        self._run: Run | None = None

    def set_up(self) -> None:
        self._shared.chmod(0o777)
        for _ in range(3):
            self._add_slice()
        worker = {"name": "worker", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
        pod = {
            "containers": [worker],
            "volumes": [{"name": "shared", "hostPath": {"path": str(self._shared)}}],
        }
        spec: dict[str, Any] = {"slices": 2, "spare_slices": 1, "local_checkpoints": {"size": "64Mi"}}
        spec |= {"template": {"spec": pod}, "recovery": {"max_attempts": 100}}
        self._client.initialize_system(_SYSTEM, "v5e", self._topology, **spec)

    def remove_pools(self) -> None:
        for pool in set(self._pool_of.values()):
            self._sandbox.remove_pool(pool)

    def start(self, name: str, last_step: int = _NEVER) -> None:
        write_atomically(self._shared / "last-step", str(last_step).encode())
        files = {"trainer.py": Path(__file__).with_name("trainer.py").read_text()}
        limits: dict[str, Any] = {"max_restarts": 1000, "max_interruptions": 1000}
        self._name = name
        self._run = self._client.run(
            _SYSTEM, ["python", "trainer.py"], name=name, files=files, start="Warm", **limits
        )

    def strike(self, kind: str, host: int) -> int:
        """Returns how many steps were lost, once the next attempt has made its first."""
        self._until(lambda: self._progress()[1] > 0)
        wanted = self._progress()[1] + _STEPS_BETWEEN_FAULTS
        self._until(lambda: self._progress()[1] >= wanted)
        workers = self._workers()
        attempt, step = self._progress()
        self._inject(kind, host % len(workers), workers)

        def has_started_again() -> bool:
            nonlocal step
            now = self._progress()
            step = now[1] if now[0] == attempt else step
            return now[0] not in (attempt, 0)

        self._until(has_started_again)
        lost = max(step + 1 - self._progress()[1], 0)
        # A slice moves away from a node that keeps failing, and no spare takes that pool for ten minutes.
        for node in {one.node for one in workers} - {one.node for one in self._members()}:
            if node in self._pool_of:
                print(f"     The slice has moved away from {node}, which is replaced.", flush=True)
                self._replace_slice(node)
        return lost

    def finish(self) -> tuple[set[str], RunStatus]:
        """Returns what each host says of its last step and its weights."""
        assert self._run
        if int((file := self._shared / "last-step").read_text()) == _NEVER:
            write_atomically(file, str(self._progress()[1] + _STEPS_TO_THE_END).encode())
        status = self._run.wait()
        return {path.read_text() for path in self._shared.glob(f"{self._name}.*.weights")}, status

    def _inject(self, kind: str, host: int, workers: Sequence[Any]) -> None:
        assert self._run
        sandbox, worker = self._sandbox, workers[host]
        if kind == "kill-in-a-save":
            write_atomically(self._shared / "die-in-a-save", str(host).encode())
        elif kind == "agent-killed":
            psutil.Process(sandbox.container_pids(self._namespace, worker.pod)[0]).kill()
        elif kind == "pod-deleted":
            sandbox.kubectl("--namespace", self._namespace, "delete", "pod", worker.pod, "--wait=false")
        elif kind.endswith("-lost"):
            for node in [worker.node] if kind == "slice-lost" else [workers[0].node, workers[-1].node]:
                self._replace_slice(node)
        elif kind == "cancelled-and-resumed":
            self._run.cancel()
            self._run.wait(check=False)
            (self._shared / "progress").unlink()
            [self._run] = self._client.resume(self._run)
        else:
            self._prepare_the_crash(kind)
            sandbox.fault("crash", worker.node)

    def _prepare_the_crash(self, kind: str) -> None:
        if kind == "kill-in-a-save-to-storage":
            volumes = self._sandbox.directory / "volumes"
            self._until(lambda: any(volumes.glob(f"*/{self._name}-*/output/checkpoints/*-tmp*")), pause=0.005)
        elif kind == "operator-killed":
            pods = self._sandbox.kubectl(
                "--namespace=tpusystem", "get", "pods", "--output=name"
            ).stdout.split()
            for pod in pods:
                for pid in self._sandbox.container_pids("tpusystem", pod.removeprefix("pod/"))[:1]:
                    psutil.Process(pid).kill()

    def _workers(self) -> list[Any]:
        def is_whole() -> bool:
            ready = self._status().condition("SparesReady")
            return ready is not None and ready.status == "True"

        self._until(is_whole, pause=0.2)
        return self._members()

    def _members(self) -> list[Any]:
        return [worker for one in self._status().slices or () for worker in one.workers or ()]

    def _status(self) -> SystemStatus:
        return TPUSystem.model_validate(self._client.systems.find(_SYSTEM)).status

    def _progress(self) -> tuple[object, int]:
        """What names the attempt, or 0 before any step, and its latest step."""
        with suppress(FileNotFoundError):
            name, attempt, step = (self._shared / "progress").read_text().split()
            if self._run and name == self._name:
                return (self._run.name, attempt), int(step)
        return 0, 0

    def _add_slice(self) -> None:
        self._slices_made += 1
        pool = f"{self._namespace}-{self._slices_made}"
        self._pool_of |= dict.fromkeys(self._sandbox.add_pool(f"v5e:{self._topology}", pool), pool)

    def _replace_slice(self, node: str) -> None:
        self._sandbox.remove_pool(pool := self._pool_of[node])
        self._pool_of = {other: its for other, its in self._pool_of.items() if its != pool}
        self._add_slice()

    def _until(self, holds: Callable[[], object], pause: float = 0.02) -> None:
        deadline, looked_at = time.monotonic() + _PATIENCE_SECONDS, time.monotonic()
        while not holds():
            if self._run and time.monotonic() > looked_at + 2:
                looked_at, status = time.monotonic(), self._run.status()
                if status.finished or looked_at > deadline:
                    raise RuntimeError(f"The run does not go on: {status.message}\n{status.failure}")
            time.sleep(pause)
