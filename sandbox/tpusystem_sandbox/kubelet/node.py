"""One node: its object in the API server, the pods bound to it, and the ways in which a node fails."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

from tpusystem.api.common import Json
from tpusystem.model.cubes import SLICE
from tpusystem.model.labels import TOPOLOGY
from tpusystem.model.shape import Shape
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.cubes import POSITION
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.faults import FaultKind
from tpusystem_sandbox.kubelet.api import now, path_of
from tpusystem_sandbox.kubelet.pod import MINIMUM_GRACE_SECONDS, PodRunner
from tpusystem_sandbox.kubelet.surroundings import Site
from tpusystem_sandbox.kubelet.tasks import Tasks
from tpusystem_sandbox.network import KUBELET_PORT
from tpusystem_sandbox.pools import NO_KUBELET, PoolSpec

MOST_REAL_HOSTS = 4
"""Light workers play the pods of a Slice that has more."""
NOTICE_LOSS_SECONDS = 3
MAINTENANCE_NOTICE_SECONDS = 5
MAINTENANCE_TIME = "cloud.google.com/scheduled-maintenance-time"
MAINTENANCE_ACTIVE = "cloud.google.com/active-node-maintenance"
MAINTENANCE_TAINT = {"key": "cloud.google.com/impending-node-termination", "effect": "NoSchedule"}


def _ready(status: str, reason: str, message: str) -> Json:
    times = {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
    return {
        "conditions": [{"type": "Ready", "status": status, "reason": reason, "message": message, **times}]
    }


class SimulatedNode:
    def __init__(self, site: Site, pool: PoolSpec) -> None:
        self.name = site.node
        self.address = site.address
        self.pool = pool
        self.pods: dict[str, PodRunner] = {}
        self._site, self._api = site, site.cluster.api
        self._path = f"nodes/{self.name}"
        self._faults: set[FaultKind] = set()
        self._is_removed = False
        self._later_labels: dict[str, str | None] = {}
        self._relabelling = asyncio.Lock()
        self._light_pods: set[str] = set()
        self._watch, self._discards, self._fault_steps = Tasks(), Tasks(), Tasks()

    @property
    def faults(self) -> set[FaultKind]:
        return self._faults | (self._site.chips.faults if self._site.chips else set())

    @property
    def is_down(self) -> bool:
        return self._is_removed or not self._faults.isdisjoint((FaultKind.NODE_LOSS, FaultKind.PREEMPT))

    async def boot(self) -> None:
        """Registers the node, or reports it Ready again, and starts to run its pods."""
        status = {
            **_ready("True", "KubeletReady", "the sandbox's kubelet is posting ready status"),
            "capacity": self.pool.capacity(),
            "addresses": [
                {"type": "InternalIP", "address": self.address},
                {"type": "ExternalIP", "address": self._site.cluster.folder.network.host},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            "nodeInfo": {"operatingSystem": "linux", "osImage": "tpusystem sandbox (simulated)"},
        }
        labels = {**self.pool.node_labels(self.name), **self._later_labels}
        metadata = {"name": self.name, "labels": {key: one for key, one in labels.items() if one is not None}}
        try:
            await self._api.create(
                "nodes", {"metadata": metadata, "spec": {"taints": self.pool.node_taints()}, "status": status}
            )
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await self._api.patch(f"{self._path}/status", {"status": status})
        self._is_removed = False
        if self._later_labels:
            # They may have changed while the node was being created.
            await self.relabel({})
        if self.pool.kubelet:
            selector = f"spec.nodeName={self.name}"
            self._watch.start(self._api.watch("pods", self._changed, self._gone, fieldSelector=selector))

    async def remove(self) -> None:
        self._is_removed = True
        self._fault_steps.cancel()
        await self._power_off()
        if self._site.chips:
            self._site.chips.repair()
        await self._api.delete(self._path)

    async def inject(self, fault: FaultKind) -> None:
        """Injects any fault except preemption, which affects a whole pool."""
        if fault in self._faults:
            return
        if fault is FaultKind.NODE_LOSS:
            self._faults.add(fault)
            await self._power_off()
            self._fault_steps.start(self._report_loss())
        elif fault is FaultKind.MAINTENANCE:
            self._faults.add(fault)
            await self._label({MAINTENANCE_TIME: str(int(time.time()) + MAINTENANCE_NOTICE_SECONDS)})
            self._fault_steps.start(self._begin_maintenance())
        elif self._site.chips:
            self._site.chips.inject(fault)
        else:
            raise SandboxError(f"Node {self.name} has no simulated chips, so it cannot suffer {fault.value}.")

    async def repair(self) -> None:
        self._fault_steps.cancel()
        faults, self._faults = self._faults, set()
        if self._site.chips:
            self._site.chips.repair()
        if FaultKind.MAINTENANCE in faults:
            await self._label({MAINTENANCE_TIME: None, MAINTENANCE_ACTIVE: None})
            await self._set_maintenance_taint(False)
        if faults & {FaultKind.NODE_LOSS, FaultKind.PREEMPT}:
            await self.boot()

    async def relabel(self, labels: Mapping[str, str | None]) -> None:
        """These labels also outlast a preemption."""
        self._later_labels |= labels
        # Writes that overlap could arrive in either order.
        async with self._relabelling:
            # A new pool's node may have taken a removed one's name.
            if not self._is_removed:
                await self._label(dict(self._later_labels))

    async def join_slice(self, name: str, shape: Shape, position: int) -> None:
        if self._site.chips and not self._is_removed:
            self._site.chips.connect(shape, position)
        light = {NO_KUBELET: "true"} if shape.hosts > MOST_REAL_HOSTS else {}
        await self.relabel({SLICE: name, TOPOLOGY: shape.topology, POSITION: str(position), **light})

    def disconnect_chips(self) -> None:
        # A removed pool's folders have gone.
        with suppress(FileNotFoundError):
            if self._site.chips:
                self._site.chips.await_slice()

    async def leave_slice(self) -> None:
        light = [NO_KUBELET] if self.pool.kubelet else []
        await self.relabel(dict.fromkeys([SLICE, TOPOLOGY, POSITION, *light]))

    async def announce_shutdown(self) -> None:
        self._faults.add(FaultKind.PREEMPT)
        if FaultKind.NODE_LOSS not in self._faults:
            status = _ready("False", "KubeletNotReady", "node is shutting down")
            await self._api.patch(f"{self._path}/status", {"status": status})

    async def shut_down_pods(self) -> None:
        await asyncio.gather(*(pod.shut_down() for pod in self.pods.values()))

    def _changed(self, pod: Json) -> None:
        metadata = pod["metadata"]
        if metadata["uid"] not in self.pods:
            if self._later_labels.get(NO_KUBELET) or metadata["uid"] in self._light_pods:
                self._light_pods.add(metadata["uid"])
                return
            if pod["status"]["phase"] in ("Succeeded", "Failed"):
                if metadata.get("deletionGracePeriodSeconds"):
                    self._discards.start(self._api.delete(path_of("pods", metadata), metadata["uid"]))
                return
            self.pods[metadata["uid"]] = PodRunner(self._site, pod)
            if FaultKind.PREEMPT in self._faults:
                self._discards.start(self.pods[metadata["uid"]].shut_down())
        self.pods[metadata["uid"]].update(pod)

    def _gone(self, pod: Json) -> None:
        self._light_pods.discard(pod["metadata"]["uid"])
        if running := self.pods.pop(pod["metadata"]["uid"], None):
            self._discards.start(running.discard(MINIMUM_GRACE_SECONDS))

    async def _power_off(self) -> None:
        self._watch.cancel()
        pods, self.pods = self.pods, {}
        await asyncio.gather(*(pod.discard(grace=0) for pod in pods.values()))

    async def _report_loss(self) -> None:
        """Writes what the node controller would on missing heartbeats. The real one then adds the taints."""
        await asyncio.sleep(NOTICE_LOSS_SECONDS)
        status = _ready("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
        await self._api.patch(f"{self._path}/status", {"status": status})
        unready = {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": now()}]}
        for pod in (await self._api.get("pods", fieldSelector=f"spec.nodeName={self.name}"))["items"]:
            if pod["status"]["phase"] == "Running":
                await self._api.patch(f"{path_of('pods', pod['metadata'])}/status", {"status": unready})

    async def _begin_maintenance(self) -> None:
        await asyncio.sleep(MAINTENANCE_NOTICE_SECONDS)
        await self._label({MAINTENANCE_ACTIVE: "ONGOING"})
        await self._set_maintenance_taint(True)

    async def _label(self, labels: dict[str, str | None]) -> None:
        await self._api.patch(self._path, {"metadata": {"labels": labels}})

    async def _set_maintenance_taint(self, wanted: bool) -> None:
        # The only error to expect is that the node has been deleted.
        with suppress(ApiError):
            while True:
                node = await self._api.get(self._path)
                taints = node["spec"].get("taints", [])
                if (MAINTENANCE_TAINT in taints) == wanted:
                    return
                # The list is written whole, so the write is dropped if another came first.
                taints = (
                    [*taints, MAINTENANCE_TAINT] if wanted else [t for t in taints if t != MAINTENANCE_TAINT]
                )
                version = {"resourceVersion": node["metadata"]["resourceVersion"]}
                await self._api.patch(self._path, {"metadata": version, "spec": {"taints": taints}})
