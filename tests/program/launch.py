"""Starts one real JAX process a host, on loopback, with the environment that a worker gives a run."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tpusystem.model.shape import resolve_shape

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def launched(folder, arguments, topology, origins, replication=None, extra_env=lambda rank: {}):
    """Yields the processes of a v5e system. `origins` has [slice, x, y, z] for each process index."""
    shape = resolve_shape("v5e", topology)
    simulated = {"accelerator": "v5e", "topology": topology, "chipsPerHost": 4, "origins": origins}
    context = folder / "context.json"
    context.write_text(json.dumps({"replication": replication, "simulated": simulated}))
    address = f"127.0.0.1:{free_port()}"
    processes = []
    try:
        for rank in range(len(origins)):
            env = {
                **{name: value for name, value in os.environ.items() if "_proxy" not in name.lower()},
                "JAX_NUM_CPU_DEVICES": str(shape.devices_per_host),
                "JAX_COORDINATOR_ADDRESS": address,
                "JAX_COORDINATOR_BIND_ADDRESS": address,
                "TPUSYSTEM_RANK": str(rank),
                "TPUSYSTEM_WORLD_SIZE": str(len(origins)),
                "TPUSYSTEM_CONTEXT": str(context),
                "TPUSYSTEM_RUN_NAME": "trial",
                "TPUSYSTEM_RUN_ATTEMPT": "2",
                **extra_env(rank),
            }
            with (folder / f"stderr-{rank}").open("w") as stderr:
                command = [sys.executable, *map(str, arguments)]
                processes.append(
                    subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True)
                )
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stdout.close()


def outputs(folder, processes):
    """What each process printed, once all have exited with 0."""
    printed = [process.stdout.read() for process in processes]
    codes = [process.wait() for process in processes]
    assert not any(codes), "\n".join(path.read_text()[-3000:] for path in sorted(folder.glob("stderr-*")))
    return printed
