"""Fails simulated cubes and kills the operator. It exits 1 if a Slice was leaked or formed twice.

The workers are light ones, so no JAX runs.
"""

import argparse
import asyncio
import random
import sys
from collections import defaultdict

from benchmarks.arguments import interrupt_on_sigterm, positive
from benchmarks.cluster import Cluster, Watch
from benchmarks.soak.rig import SOAK_TIMEOUT_SECONDS
from benchmarks.system import System, condition
from tpusystem.api.common import Json
from tpusystem.model import cubes
from tpusystem_sandbox.slicing.crd import SLICES

_TOPOLOGIES = ("4x4x8", "4x4x4", "2x4x4")
# One more than the systems need, so that each can move.
_CUBES = 5
_KINDS = ("cube-fails", "host-fails", "cube-degrades", "slice-deleted", "system-deleted")
_DELAY_SECONDS = 1


class SliceLedger:
    """Notes what must never happen to a Slice, from every change to any."""

    def __init__(self, slices: Watch) -> None:
        self.complaints: set[str] = set()
        self.uids: dict[str, set[str]] = defaultdict(set)
        slices.listeners.append(self._note)

    def _note(self, resource: Json) -> None:
        name = resource["metadata"]["name"]
        self.uids[name].add(resource["metadata"]["uid"])
        if len(self.uids[name]) > 1:
            self.complaints.add(f"{name} was created twice")
        if condition(resource.get("status", {}), "Ready").get("reason") == cubes.CREATION_FAILED:
            self.complaints.add(f"{name} was created on a partition that is in use")


class CubeSoak:
    def __init__(self, cluster: Cluster, slices: Watch, chance: random.Random) -> None:
        self.ledger = SliceLedger(slices)
        self._cluster, self._slices, self._chance = cluster, slices, chance
        self._systems: dict[str, System] = {}

    async def set_up(self) -> None:
        for topology in _TOPOLOGIES:
            await self._create(topology)
        await self._settle()

    async def strike(self) -> str:
        """Injects one fault, waits for the recovery, and says what it did."""
        chance, sandbox = self._chance, self._cluster.sandbox
        kind, topology = chance.choice(_KINDS), chance.choice(_TOPOLOGIES)
        kill_after = chance.uniform(0, 3 * _DELAY_SECONDS) if chance.random() < 0.5 else None
        system = self._systems[topology]
        name, node = _slice_of(system), chance.choice(system.workers)["node"]
        cube = node.rpartition("-")[0]
        if kind == "system-deleted":
            await self._cluster.delete(system.path)
            await self._create(topology)
        elif kind == "slice-deleted":
            await self._cluster.delete(f"{SLICES}/{name}")
        elif kind == "cube-degrades":
            sandbox.set_cube_state(cube, cubes.DEGRADED)
        else:
            sandbox.set_cube_state(cube if kind == "cube-fails" else node, cubes.UNHEALTHY)
        if kill_after is not None:
            await asyncio.sleep(kill_after)
            await self._cluster.kill_operator()
        if kind == "cube-degrades":
            await self._cluster.systems.until(
                f"{name} to be noted as degraded",
                lambda: _claim_of(system).get("state") == cubes.ACTIVE_DEGRADED,
                SOAK_TIMEOUT_SECONDS,
            )
        else:
            await self._until_gone(name)
        await self._settle()
        if kind == "cube-degrades" and _slice_of(system) != name:
            self.ledger.complaints.add(f"{name} was given up, although it was only degraded")
        sandbox.set_cube_state(cube, cubes.HEALTHY)
        killing = "" if kill_after is None else f", the operator killed after {kill_after:.1f} s"
        return f"{kind:16}{topology}{killing}"

    async def tear_down(self) -> None:
        while self._systems:
            await self._systems.popitem()[1].remove()
        await self._settle()

    async def _create(self, topology: str) -> None:
        self._systems[topology] = System(
            self._cluster, {"accelerator": "tpu7x", "topology": topology}, "soak"
        )
        await self._systems[topology].create()

    async def _until_gone(self, name: str) -> None:
        await self._slices.until(
            f"{name} to go", lambda: name not in self._slices.objects, SOAK_TIMEOUT_SECONDS
        )

    async def _settle(self) -> None:
        """Waits until every system works, and there are no Slices but theirs."""
        for system in self._systems.values():
            await system.idle(seconds=SOAK_TIMEOUT_SECONDS)
            await system.check(SOAK_TIMEOUT_SECONDS)
            await system.idle(seconds=SOAK_TIMEOUT_SECONDS)
        wanted = {_slice_of(system) for system in self._systems.values()}
        try:
            await self._slices.until(
                "Slices", lambda: set(self._slices.objects) <= wanted, SOAK_TIMEOUT_SECONDS
            )
        except TimeoutError:
            self.ledger.complaints |= {f"{name} was leaked" for name in set(self._slices.objects) - wanted}


def _claim_of(system: System) -> Json:
    claim: Json = system.status["slices"][0].get("dynamic", {})
    return claim


def _slice_of(system: System) -> str:
    return str(_claim_of(system)["name"])


async def _soak(faults: int, seed: int) -> SliceLedger:
    async with Cluster.up(cubes=_CUBES) as cluster, cluster.watch(SLICES) as slices:
        cluster.sandbox.set_slice_delays(_DELAY_SECONDS, _DELAY_SECONDS)
        soak = CubeSoak(cluster, slices, random.Random(seed))
        await soak.set_up()
        for number in range(1, faults + 1):
            print(f"{number:4} {await soak.strike()}", flush=True)
            if soak.ledger.complaints:
                return soak.ledger
        await soak.tear_down()
        return soak.ledger


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak.cubes", description=__doc__)
    parser.add_argument("--faults", type=positive, default=100, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="fixes each fault's kind and system")
    options = parser.parse_args()
    interrupt_on_sigterm()
    ledger = asyncio.run(_soak(options.faults, options.seed))
    print(f"{len(ledger.uids)} simulated Slices were created.")
    print("\n".join(sorted(ledger.complaints)) or "None was leaked or formed twice.")
    return int(bool(ledger.complaints))


if __name__ == "__main__":
    sys.exit(main())
