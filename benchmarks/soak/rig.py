"""What the soak runs on: a system with real JAX, its pool, and a spare pool to move to."""

import asyncio
import time

from benchmarks.cluster import PODS, Cluster
from benchmarks.shared_folder import SharedFolder
from benchmarks.soak.leaks import LeakCounter
from benchmarks.system import System, condition, new_name
from tpusystem.api.common import Json
from tpusystem.client.session.session import Session
from tpusystem.model.shape import Shape

MEMORY_LIMIT = 768 << 20
DISK_LIMIT = 64 << 20
SOAK_TIMEOUT_SECONDS = 90
LABELS = {"soak": "true"}

_TRIALS_WITH_A_SPARE = 5


class Rig:
    def __init__(self, cluster: Cluster, shape: Shape) -> None:
        self.cluster = cluster
        self.sandbox = cluster.sandbox
        self.folder = SharedFolder(cluster.scratch / "shared", shape.hosts)
        self.leak_counter = LeakCounter(cluster.sandbox)
        self.leaked_chips = 0
        self.spares = 0
        self.session: Session | None = None
        self._trials_with_the_spare = 0
        self._shape = shape
        self._pools: set[str] = set()
        self.system = self._new_system()

    async def set_up(self) -> None:
        self.add_pool()
        self.add_pool()
        await self.system.create()
        await self.system.idle()

    async def start_over(self) -> None:
        """Replaces the system and its pools, after a fault from which it did not recover."""
        await self.cluster.delete(self.system.path)
        for pool in list(self._pools):
            self.remove_pool(pool)
        self.system, self.spares = self._new_system(), 0
        await self.cluster.start_operator()
        await self.set_up()

    async def settle(self) -> None:
        """Leaves the system idle and healthy, and free to move to the spare pool."""
        system = self.system
        # A spare doubles the pods that faults have to start, so one stays only for a few trials.
        self._trials_with_the_spare += self.spares
        if self.spares and self._trials_with_the_spare > _TRIALS_WITH_A_SPARE:
            await self.set_spares(0)
        # The answer comes after all edits, and shows that the newest runtime has started.
        await system.check(SOAK_TIMEOUT_SECONDS)
        await system.idle(seconds=SOAK_TIMEOUT_SECONDS)
        if system.status.get("recovery", {}).get("avoided"):
            epoch = system.status["epoch"]
            await system.reinitialize()
            await system.idle(epoch, SOAK_TIMEOUT_SECONDS)
            await system.check(SOAK_TIMEOUT_SECONDS)
        await self.cluster.systems.until("the system to be Healthy", self.is_healthy, SOAK_TIMEOUT_SECONDS)

    async def set_spares(self, count: int) -> None:
        self.spares, self._trials_with_the_spare = count, 0
        await self.system.edit(spareSlices=count)

    async def until_spares_are_ready(self) -> None:
        def are_ready() -> bool:
            status = self.system.status
            return len(status.get("spares", ())) == self.spares and (
                condition(status, "SparesReady").get("status") == "True"
            )

        await self.cluster.systems.until("the spare to be ready", are_ready, SOAK_TIMEOUT_SECONDS)

    async def is_whole(self) -> bool:
        """Whether every worker's pod exists and is not being deleted."""
        pods = {pod["metadata"]["name"]: pod["metadata"] for pod in await self.system.pods()}
        names = [
            worker["pod"] for entry in self.system.status["slices"] for worker in entry.get("workers", ())
        ]
        return bool(names) and all(name in pods and "deletionTimestamp" not in pods[name] for name in names)

    async def count_leaks(self, slices: int = 1) -> None:
        """A chip has leaked if a pod or a claim holds it that the system has no use for."""
        slices += self.spares * slices
        deadline = time.monotonic() + SOAK_TIMEOUT_SECONDS
        while True:
            pods, status = (await self.cluster.api.get(PODS))["items"], self.system.status
            holding = [pod for pod in pods if pod["spec"].get("nodeName")]
            entries = [*status.get("slices", ()), *status.get("spares", ())]
            claimed = sum(len(entry.get("nodePools", ())) for entry in entries) * self._shape.hosts
            extra = max(len(holding), claimed) - slices * self._shape.hosts
            if extra <= 0 or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.1)
        self.leaked_chips += max(extra, 0) * self._shape.chips_per_host
        await self.leak_counter.count([pod["metadata"]["name"] for pod in holding])

    def is_healthy(self) -> bool:
        return condition(self.system.status, "Healthy").get("status") == "True"

    def add_pool(self, name: str | None = None) -> None:
        name = name or new_name("pool")
        self.sandbox.add_pool(f"{self._shape.generation.name}:{self._shape.topology}:4", name=name)
        self._pools.add(name)

    def remove_pool(self, name: str) -> None:
        self.sandbox.remove_pool(name)
        self._pools.remove(name)

    def _new_system(self) -> System:
        # There is no shared cache, so new pods get their peers' compiled code while faults happen.
        spec: Json = {"template": {"spec": self.folder.pod_spec_with({})}}
        limits = {"memory": str(MEMORY_LIMIT), "ephemeral-storage": str(DISK_LIMIT)}
        spec["template"]["spec"]["containers"][0]["resources"] = {"limits": limits}
        spec |= {
            "accelerator": self._shape.generation.name,
            "topology": self._shape.topology,
            "chipsPerHost": self._shape.chips_per_host,
        }
        return System(self.cluster, spec, "soak", LABELS)
