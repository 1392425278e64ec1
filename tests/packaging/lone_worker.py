"""Runs where there is only JAX: orders an agent to verify a world of one, and prints its last report."""

import asyncio
import json
import socket
import sys
from dataclasses import asdict
from pathlib import Path

from tpusystem.model.orders import Launch, Order
from tpusystem.model.reports import Stage
from tpusystem.model.shape import resolve_shape
from tpusystem.model.wire import pack_hosts
from tpusystem_agent.launchers.runtime.first_fork_server import fork_the_first_server
from tpusystem_agent.supervisor.disk import leftovers
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.lifecycle import Supervisor
from tpusystem_agent.supervisor.starting.variables import for_every_child


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


async def main(paths, fork_server):
    shape = resolve_shape("v5e", "2x2")
    chips = {"deviceKind": shape.generation.device_kind, "coordinates": shape.host_coordinates((0, 0, 0))}
    launch = Launch(
        rank=0,
        world_size=1,
        slice_id=0,
        slices=1,
        worker_id=0,
        hosts=pack_hosts(["127.0.0.1"]),
        coordinator=free_address(),
        devices_per_host=shape.devices_per_host,
        initialize_seconds=120,
        shutdown_seconds=30,
        stand_in_chips=chips,
    )
    worker = Supervisor("system", "agent", paths, None, fork_server).worker
    await worker.apply_order(Order("system", worker.report.boot, epoch=1, launch=launch))
    while worker.report.stage < Stage.VERIFIED and not worker.report.fault and not worker.report.ended:
        await worker.has_news.wait()
        worker.has_news.clear()
    report = worker.report
    await worker.terminate()
    print(json.dumps(asdict(report)))


leftovers.LIBTPU_LOCK = Path(sys.argv[1], "libtpu_lockfile")
paths = Paths(Path(sys.argv[1]))
asyncio.run(main(paths, fork_the_first_server(for_every_child(paths))))
