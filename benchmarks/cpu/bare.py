"""The floor: the workload in bare processes, with no cluster, container or agent."""

import asyncio
import os
import sys

from benchmarks.cluster import TIMEOUT_SECONDS
from benchmarks.shared_folder import SharedFolder, cache_variables
from tpusystem.model.shape import Shape


async def run_bare(folder: SharedFolder, shape: Shape, mode: str, name: str) -> None:
    """Returns once every process has succeeded."""
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(shape.devices_per_host),
        "JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo",
        "TPU_SKIP_MDS_QUERY": "1",
        "NO_GCE_CHECK": "true",
        "HOSTS": str(shape.hosts),
        "POD_IP": "127.0.0.1",
        **cache_variables(folder.path),
    }
    log = folder.path / f"{name}.log"
    processes = []
    try:
        with log.open("ab") as output:
            for rank in range(shape.hosts):
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, folder.path / "workload.py", mode, name),
                    env=variables | {"JOB_COMPLETION_INDEX": str(rank)},
                    stdout=output,
                    stderr=output,
                    # Linux shares processors out by session, and each pod has its own.
                    start_new_session=True,
                )
                processes.append(process)
        for exited in asyncio.as_completed(
            [process.wait() for process in processes], timeout=TIMEOUT_SECONDS
        ):
            if await exited:
                raise RuntimeError(f"{name} failed:\n{log.read_text()[-2000:]}")
    finally:
        for process in processes:
            if process.returncode is None:
                process.kill()
                await process.wait()
