"""One Slice, from its creation until its hardware is free again."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tpusystem.api.common import Json
from tpusystem.model import cubes
from tpusystem.model.shape import resolve_shape
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.kubelet.api import Api, now
from tpusystem_sandbox.kubelet.node import SimulatedNode
from tpusystem_sandbox.kubelet.tasks import until_any
from tpusystem_sandbox.slicing.crd import SLICES
from tpusystem_sandbox.slicing.hardware import CubeHardware

FINALIZER = "accelerator.gke.io/slice-finalizer"
NOT_CREATED, ACTIVATING = "SliceNotCreated", "ACTIVATING"
PROBE_SECONDS = 0.25

_TICK_SECONDS = 0.1
# Custom resources take no strategic merge.
_MERGE = "application/merge-patch+json"


@dataclass
class Delays:
    """GKE takes 70 to 100 s to form a Slice."""

    form_seconds: float = 2
    delete_seconds: float = 2


class SliceLifecycle:
    def __init__(self, api: Api, hardware: CubeHardware, delays: Delays, resource: Json) -> None:
        self._api, self._hardware, self._delays = api, hardware, delays
        self._name, self._uid = resource["metadata"]["name"], resource["metadata"]["uid"]
        self._path = f"{SLICES}/{self._name}"
        self._spec = resource["spec"]
        self._nodes: Sequence[SimulatedNode] = ()
        self._state = ""
        self.deleted = asyncio.Event()

    async def run(self) -> None:
        await self._set_finalizer(True)
        await self._report(NOT_CREATED)
        if await self._lasts(PROBE_SECONDS):
            await self._form()
        await self.deleted.wait()
        if self._nodes:
            await self._take_apart()
        await self._set_finalizer(False)

    async def _form(self) -> None:
        if refusal := self._hold_partitions():
            await self._report(cubes.CREATION_FAILED, refusal)
            return
        await self._report(ACTIVATING)
        began = time.monotonic()
        # The delays are read at each tick, so that a test can hold a Slice in one state and then let it go.
        while time.monotonic() < began + self._delays.form_seconds:
            if not await self._lasts(_TICK_SECONDS):
                return
        if len({node.pool.node_labels(node.name)[cubes.BLOCK] for node in self._nodes}) > 1:
            await self._report(cubes.FAILED, "The cubes are in different blocks.")
            return
        if await self._report_health() == cubes.FAILED:
            return
        shape = resolve_shape(self._spec["type"], self._spec["topology"], cubes.CHIPS_PER_HOST)
        places = zip(self._nodes, random.sample(range(shape.hosts), shape.hosts), strict=True)
        await asyncio.gather(*(node.join_slice(self._name, shape, position) for node, position in places))
        while self._state != cubes.FAILED and await self._lasts(PROBE_SECONDS):
            await self._report_health()

    def _hold_partitions(self) -> str | None:
        """Holds all or none, and says why if none."""
        topology = self._spec["topology"] if self._spec["topology"] in cubes.HOSTS_IN else cubes.CUBE
        partitions, held = self._hardware.partitions(topology), self._hardware.held
        nodes: list[SimulatedNode] = []
        for name in self._spec["partitionIds"]:
            if name not in partitions:
                return f"There is no {topology} partition {name}."
            if holder := next(filter(None, map(held.get, partitions[name])), None):
                return f"The partition {name} is in use by the Slice {holder}."
            nodes += partitions[name]
        self._nodes = nodes
        held |= dict.fromkeys(nodes, self._name)
        return None

    async def _report_health(self) -> str:
        health = self._hardware.state_of(self._nodes)
        if health == cubes.UNHEALTHY:
            await self._report(cubes.FAILED, "A simulated partition is unhealthy.")
            for node in self._nodes:
                node.disconnect_chips()
        else:
            await self._report(cubes.ACTIVE if health == cubes.HEALTHY else cubes.ACTIVE_DEGRADED)
        return self._state

    async def _take_apart(self) -> None:
        await self._report(cubes.DEACTIVATING)
        for node in self._nodes:
            node.disconnect_chips()
        began = time.monotonic()
        while time.monotonic() < began + self._delays.delete_seconds:
            await asyncio.sleep(_TICK_SECONDS)
        await asyncio.gather(*(node.leave_slice() for node in self._nodes))
        for node in self._nodes:
            del self._hardware.held[node]

    async def _lasts(self, seconds: float) -> bool:
        """Waits, and returns False as soon as the Slice is deleted."""
        await until_any(self.deleted, seconds=seconds)
        return not self.deleted.is_set()

    async def _report(self, state: str, message: str = "") -> None:
        if state == self._state:
            return
        self._state = state
        ready = {
            "type": "Ready",
            "status": str(state in (cubes.ACTIVE, cubes.ACTIVE_DEGRADED)),
            "reason": state,
            "message": message,
            "lastTransitionTime": now(),
        }
        await self._merge(
            f"{self._path}/status", {"metadata": {"uid": self._uid}, "status": {"conditions": [ready]}}
        )

    async def _set_finalizer(self, wanted: bool) -> None:
        while (found := await self._api.find(self._path)) and found["metadata"]["uid"] == self._uid:
            metadata = found["metadata"]
            finalizers = metadata.get("finalizers", [])
            if (FINALIZER in finalizers) == wanted or (wanted and "deletionTimestamp" in metadata):
                return
            finalizers = [one for one in finalizers if one != FINALIZER] + [FINALIZER] * wanted
            # The list is written whole, so the write is dropped if another came first.
            change = {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers}
            await self._merge(self._path, {"metadata": change})

    async def _merge(self, path: str, patch: Json) -> None:
        try:
            await self._api.call("PATCH", path, patch, content_type=_MERGE)
        except ApiError as error:
            # A patch that names an earlier Slice's UID is refused as invalid.
            if not (error.is_missing or error.is_conflict or "metadata.uid" in str(error)):
                raise
