"""The stand-in for GKE's slice controller. A sandbox has neither it nor its resource until it has a cube."""

import asyncio

from tpusystem.api.common import Json
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.kubelet.api import RETRY_SECONDS, Api
from tpusystem_sandbox.kubelet.node_pools import NodePools
from tpusystem_sandbox.kubelet.tasks import Tasks
from tpusystem_sandbox.slicing import crd
from tpusystem_sandbox.slicing.hardware import CubeHardware
from tpusystem_sandbox.slicing.lifecycle import PROBE_SECONDS, Delays, SliceLifecycle

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class SliceController:
    def __init__(self, api: Api, node_pools: NodePools) -> None:
        self.hardware = CubeHardware(node_pools)
        self._api = api
        self._delays = Delays()
        self._slices: dict[str, SliceLifecycle] = {}
        self._tasks = Tasks()
        self._is_enabled = False

    async def enable_slices(self) -> None:
        if self._is_enabled:
            return
        await self._api.apply(f"{_DEFINITIONS}/{crd.NAME}", crd.definition())
        while await self._api.find(crd.SLICES) is None:
            await asyncio.sleep(RETRY_SECONDS)
        self._is_enabled = True
        self._tasks.start(self._api.watch(crd.SLICES, self._changed, self._gone))
        self._tasks.start(self._keep_states_current())

    async def set_slice_delays(self, form_seconds: float, delete_seconds: float) -> None:
        if min(form_seconds, delete_seconds) < 0:
            raise SandboxError("A Slice's delays cannot be negative.")
        self._delays.form_seconds, self._delays.delete_seconds = form_seconds, delete_seconds

    async def _keep_states_current(self) -> None:
        """Nodes also go down and come back through ordinary faults."""
        while True:
            await self.hardware.publish_states()
            await asyncio.sleep(PROBE_SECONDS)

    def _changed(self, resource: Json) -> None:
        uid = resource["metadata"]["uid"]
        if uid not in self._slices:
            self._slices[uid] = SliceLifecycle(self._api, self.hardware, self._delays, resource)
            self._tasks.start(self._slices[uid].run())
        if "deletionTimestamp" in resource["metadata"]:
            self._slices[uid].deleted.set()

    def _gone(self, resource: Json) -> None:
        if lifecycle := self._slices.pop(resource["metadata"]["uid"], None):
            lifecycle.deleted.set()
