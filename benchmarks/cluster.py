"""A sandbox with the operator, reached over open connections so that no timing includes starting kubectl."""

import asyncio
import contextlib
import json
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from pathlib import Path

import psutil

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.kubelet.api import Api, connect_as_admin
from tpusystem_sandbox.sandbox import Sandbox

NAMESPACE = "default"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
SYSTEMS = f"/apis/tpusystem.dev/v1alpha1/namespaces/{NAMESPACE}/tpusystems"
RUNS = f"/apis/tpusystem.dev/v1alpha1/namespaces/{NAMESPACE}/tpuruns"
TIMEOUT_SECONDS = 240

_OPERATOR_NAMESPACE = "tpusystem"
_OPERATOR_PODS = f"/api/v1/namespaces/{_OPERATOR_NAMESPACE}/pods"
_OPERATOR_SCALE = f"/apis/apps/v1/namespaces/{_OPERATOR_NAMESPACE}/deployments/tpusystem/scale"


class Watch:
    """The latest state of some objects, by name."""

    def __init__(self) -> None:
        self.objects: dict[str, Json] = {}
        self.listeners: list[Callable[[Json], None]] = []
        self._news = asyncio.Event()

    def status(self, name: str) -> Json:
        status: Json = self.objects.get(name, {}).get("status", {})
        return status

    async def until(self, what: str, holds: Callable[[], object], seconds: float = TIMEOUT_SECONDS) -> float:
        """Returns the time at which it was first seen to hold."""
        try:
            async with asyncio.timeout(seconds):
                while not holds():
                    await self._news.wait()
        except TimeoutError:
            raise TimeoutError(f"Waited {seconds:g} s in vain for {what}.") from None
        return time.time()

    def changed(self, item: Json) -> None:
        self.objects[item["metadata"]["name"]] = item
        for listener in self.listeners:
            listener(item)
        self._announce()

    def gone(self, item: Json) -> None:
        self.objects.pop(item["metadata"]["name"], None)
        self._announce()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def poll(what: str, holds: Callable[[], object], seconds: float = TIMEOUT_SECONDS) -> None:
    """Use it only for waits that are not timed, or that are timed by a program's own clock."""
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s in vain for {what}.")
        await asyncio.sleep(0.05)


class Cluster:
    def __init__(self, sandbox: Sandbox, api: Api, scratch: Path) -> None:
        self.sandbox = sandbox
        self.scratch = scratch
        self.api = api
        self.systems, self.runs = Watch(), Watch()

    @classmethod
    @contextlib.asynccontextmanager
    async def up(cls, values: Json | None = None, cubes: int = 0) -> AsyncIterator["Cluster"]:
        """The operator has one replica: it is the one to measure, and it retakes its own Lease at once."""
        with tempfile.TemporaryDirectory(prefix="tpusystem-bench-") as scratch:
            sandbox = Sandbox.up(
                Path(scratch, "sandbox"), values={"replicas": 1, **(values or {})}, cubes=cubes
            )
            try:
                async with connect_as_admin(SandboxFolder(sandbox.directory)) as api:
                    cluster = cls(sandbox, api, Path(scratch))
                    async with cluster.watch(SYSTEMS) as cluster.systems, cluster.watch(RUNS) as cluster.runs:
                        yield cluster
            finally:
                sandbox.down()

    @contextlib.asynccontextmanager
    async def watch(self, path: str, **query: str) -> AsyncIterator[Watch]:
        watch = Watch()
        task = asyncio.create_task(self.api.watch(path, watch.changed, watch.gone, **query))
        try:
            yield watch
        finally:
            task.cancel()

    async def merge(self, path: str, patch: Json) -> Json:
        headers = {"Content-Type": "application/merge-patch+json"}
        answer: Json = json.loads(await self.text("PATCH", path, patch, headers))
        return answer

    async def delete(self, path: str, options: Json | None = None) -> None:
        try:
            await self.text("DELETE", path, {"propagationPolicy": "Background", **(options or {})})
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def text(
        self, method: str, path: str, body: Json | None = None, headers: dict[str, str] | None = None
    ) -> str:
        async with self.api.request(method, path, body, headers) as response:
            return await response.text()

    async def until_no_pods(self, path: str = PODS, **query: str) -> None:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while (await self.api.get(path, limit="1", **query))["items"]:
                await asyncio.sleep(0.1)

    async def operator(self, other_than: psutil.Process | None = None) -> psutil.Process:
        """Returns the operator's process as soon as it exists."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while True:
                for pod in (await self.api.get(_OPERATOR_PODS))["items"]:
                    for pid in self.sandbox.container_pids(_OPERATOR_NAMESPACE, pod["metadata"]["name"])[:1]:
                        with contextlib.suppress(psutil.NoSuchProcess):
                            if other_than is None or pid != other_than.pid:
                                return psutil.Process(pid)
                await asyncio.sleep(0.02)

    async def operator_metrics_url(self) -> str:
        [pod] = (await self.api.get(_OPERATOR_PODS))["items"]
        return f"http://{pod['status']['podIP']}:8080/metrics"

    async def kill_operator(self) -> psutil.Process:
        """Kills it with SIGKILL, and returns its successor, for which the kubelet may back off."""
        old = await self.operator()
        old.kill()
        return await self.operator(other_than=old)

    @contextlib.asynccontextmanager
    async def without_operator(self) -> AsyncIterator[None]:
        await self.stop_operator()
        yield
        await self.start_operator()

    async def stop_operator(self) -> None:
        await self.merge(_OPERATOR_SCALE, {"spec": {"replicas": 0}})
        await self.until_no_pods(_OPERATOR_PODS)

    async def start_operator(self) -> None:
        await self.merge(_OPERATOR_SCALE, {"spec": {"replicas": 1}})
