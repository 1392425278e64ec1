"""One pod on a node without a kubelet. Any pod is reported Running; a system's pod also gets an agent."""

import asyncio
import contextlib
from functools import partial

from tpusystem.api.common import Json
from tpusystem.model import labels, wire
from tpusystem_agent.supervisor.operator_client.link import Link
from tpusystem_agent.supervisor.operator_client.worker import LocalWorker
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.manifests import bundle
from tpusystem_sandbox.kubelet.api import Api, now, path_of, request_token
from tpusystem_sandbox.kubelet.tasks import Tasks
from tpusystem_sandbox.light.credentials import HeldCredentials, OperatorLocator
from tpusystem_sandbox.light.nodes import LightNode
from tpusystem_sandbox.light.script import ScriptedEpoch

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
_LAST_REPORT_SECONDS = 1
_RENEW_AFTER = 0.8


class LightPod:
    def __init__(self, api: Api, operator: OperatorLocator, host: LightNode, pod: Json) -> None:
        self._api, self._operator, self._host = api, operator, host
        self._metadata, self._spec = pod["metadata"], pod["spec"]
        self._path = path_of("pods", self._metadata)
        self._tasks = Tasks()
        self._agent: tuple[LocalWorker, Link] | None = None
        self._leaving = False
        if "deletionTimestamp" not in self._metadata:
            self._tasks.start(self._start())

    def update(self, pod: Json) -> None:
        if "deletionTimestamp" in pod["metadata"] and not self._leaving:
            self._leaving = True
            self._tasks.start(self._leave())

    def discard(self) -> None:
        self._tasks.cancel()

    async def _start(self) -> None:
        try:
            for volume in self._spec.get("volumes", []):
                await self._mount(volume.get("projected", {}).get("sources", []))
        except ApiError:
            if self._leaving:
                return
            raise
        # The UID keeps a late write off a new pod of the same name.
        await self._api.patch(
            f"{self._path}/status", {"metadata": {"uid": self._metadata["uid"]}, "status": self._running()}
        )

    async def _mount(self, sources: list[Json]) -> None:
        """Every pod's tokens are requested, used or not, so that every pod costs the API server alike."""
        for wanted in (each["serviceAccountToken"] for each in sources if "serviceAccountToken" in each):
            token = await self._request_token(wanted)
            if wanted.get("audience") == wire.AUDIENCE and labels.SYSTEM in self._metadata.get("labels", {}):
                name = next(each["configMap"]["name"] for each in sources if "configMap" in each)
                authority = await self._operator.authority(self._metadata["namespace"], name)
                credentials = HeldCredentials(self._operator, authority, token)
                self._start_agent(credentials)
                self._tasks.start(self._keep_renewing(credentials, wanted))

    def _start_agent(self, credentials: HeldCredentials) -> None:
        if self._host.shape is None:
            raise NotImplementedError(f"{self._path} has `platform: cpu`, and light workers need TPU nodes.")
        variables = (each for container in self._spec["containers"] for each in container.get("env", []))
        system = next(each["value"] for each in variables if each["name"] == wire.SYSTEM_UID)
        commands = (
            each["command"] for each in self._spec["containers"] if each["name"] == labels.WORKER_CONTAINER
        )
        begin_epoch = partial(ScriptedEpoch, self._host.shape, self._host.position)
        worker = LocalWorker(system, begin_epoch, simulated=True, agent=bundle.digest_in(next(commands)))
        link = Link(self._metadata["uid"], credentials)
        self._agent = worker, link
        self._tasks.start(link.serve(worker))
        self._tasks.start(self._pretend_to_update(worker))

    async def _pretend_to_update(self, worker: LocalWorker) -> None:
        while await worker.update_is_ordered.wait():
            worker.update_is_ordered.clear()
            worker.update_report(agent=worker.report.updating_to, updating_to="")

    async def _keep_renewing(self, credentials: HeldCredentials, wanted: Json) -> None:
        while True:
            await asyncio.sleep(wanted["expirationSeconds"] * _RENEW_AFTER)
            credentials.current_token = await self._request_token(wanted)

    async def _request_token(self, wanted: Json) -> str:
        return await request_token(self._api, self._metadata, self._spec["serviceAccountName"], wanted)

    async def _leave(self) -> None:
        if self._agent:
            worker, link = self._agent
            await worker.terminate()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(link.flush(worker), _LAST_REPORT_SECONDS)
        await self._api.delete(self._path, self._metadata["uid"])

    def _running(self) -> Json:
        started, address = now(), self._host.address
        state = {"ready": True, "started": True, "state": {"running": {"startedAt": started}}}
        return {
            "phase": "Running",
            "startTime": started,
            # Nothing listens there, so a pod can have its node's address.
            "hostIP": address,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                {"type": kind, "status": "True", "lastTransitionTime": started} for kind in _CONDITIONS
            ],
            "containerStatuses": [
                {"name": container["name"], "image": container["image"], **state}
                for container in self._spec["containers"]
            ],
        }
