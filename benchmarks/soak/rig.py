"""What the soak runs on: a system with real JAX, its pool, and a spare pool to move to."""

from benchmarks.cluster import Cluster
from benchmarks.shared_folder import SharedFolder
from benchmarks.soak.census import Census
from benchmarks.system import System, condition, new_name
from tpusystem.model.shape import Shape

MEMORY_LIMIT = 768 << 20
PATIENCE = 60


class Rig:
    def __init__(self, cluster: Cluster, shape: Shape) -> None:
        self.cluster = cluster
        self.sandbox = cluster.sandbox
        self.folder = SharedFolder(cluster.scratch / "shared", shape.hosts)
        self.census = Census(cluster.sandbox)
        self._shape = shape
        self._pools: set[str] = set()
        self.system = self._new_system()

    async def set_up(self) -> None:
        self.add_pool()
        self.add_pool()
        await self.system.create()
        await self.system.idle()

    async def start_over(self) -> None:
        """After a fault from which the system did not recover."""
        await self.cluster.delete(self.system.path)
        for pool in list(self._pools):
            self.remove_pool(pool)
        self.system = self._new_system()
        await self.set_up()

    async def settle(self) -> None:
        """Leaves the system idle and healthy, and free to move to the spare pool."""
        system = self.system
        await system.idle(seconds=PATIENCE)
        if system.status.get("recovery", {}).get("avoided"):
            epoch = system.status["epoch"]
            await system.reinitialize()
            await system.idle(epoch, PATIENCE)
        await self.cluster.systems.until("the system to be Healthy", self.is_healthy, PATIENCE)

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
        spec = self.folder.system_spec()
        spec["template"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": str(MEMORY_LIMIT)}}
        spec |= {
            "accelerator": self._shape.generation.name,
            "topology": self._shape.topology,
            "chipsPerHost": self._shape.chips_per_host,
        }
        return System(self.cluster, spec, "soak")
