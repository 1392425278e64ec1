"""The environment through which a process learns its place in the slice."""

import os
from collections.abc import Iterable
from pathlib import Path

from tpusystem.model import environment, wire
from tpusystem.model.orders import Launch, Program
from tpusystem_agent.ipc.devices import is_simulated
from tpusystem_agent.ipc.environment import EPOCH_DIR, IGNORED_FINDINGS, POST_MORTEM, SESSION_TERMS
from tpusystem_agent.local_cache import pod_cache
from tpusystem_agent.supervisor.disk.paths import LIBRARY, STARTUP_HOOKS, Paths

_LIBTPU_PORT = "8471"
_MEGASCALE_PORT = "8081"
_ONLY_FOR_THE_PROGRAM = ("JAX_PLATFORMS", environment.CONTEXT, POST_MORTEM)


def for_every_child(paths: Paths) -> dict[str, str]:
    """The whole environment, with all that JAX reads as it is imported."""
    variables = dict(os.environ, PYTHONUNBUFFERED="1", PYTHONPATH=python_path([]))
    variables[EPOCH_DIR] = str(paths.epoch_dir)
    variables[pod_cache.FOLDER] = str(paths.compilation_cache)
    # These would win over TPU_WORKER_HOSTNAMES, and cannot be right for addresses that arrive in orders.
    for name in ("TPU_PROCESS_ADDRESSES", "TPU_PROCESS_ADDRESSES_PATH"):
        variables.pop(name, None)
    if is_simulated():
        variables.update(JAX_PLATFORMS="cpu", JAX_CPU_COLLECTIVES_IMPLEMENTATION="gloo")
        # Without a chip, only this makes a bare jax.distributed.initialize() find its rank as it does on GKE.
        variables.update(TPU_SKIP_MDS_QUERY="1", JAX_FORCE_TPU_INIT="1")
    elif not variables.get("JAX_PLATFORMS"):
        # Left to itself, a JAX that finds no TPU carries on with the CPU.
        variables["JAX_PLATFORMS"] = "tpu,cpu"
    if wire.CPU_DEVICES in variables:
        variables["JAX_NUM_CPU_DEVICES"] = variables[wire.CPU_DEVICES]
    return variables


def for_visitors(own: dict[str, str], launch: Launch) -> dict[str, str]:
    """What a run with these variables adds to `beside_a_run`, for `exec` and `shell`."""
    place = {"TPU_WORKER_ID": launch.worker_id, environment.RANK: launch.rank}
    variables = own | {name: str(value) for name, value in place.items()}
    variables["PYTHONPATH"] = own["PYTHONPATH"].removeprefix(f"{STARTUP_HOOKS}{os.pathsep}")
    return {name: value for name, value in variables.items() if name not in _ONLY_FOR_THE_PROGRAM}


def python_path(code: Iterable[Path]) -> str:
    """A run's own code comes before any copy of it in the image."""
    return os.pathsep.join(
        filter(None, map(str, [STARTUP_HOOKS, *code, LIBRARY, os.environ.get("PYTHONPATH", "")]))
    )


def for_launch(launch: Launch, paths: Paths) -> dict[str, str]:
    hosts = wire.unpack_hosts(launch.hosts)
    coordinator_host = launch.coordinator.rpartition(":")[0]
    variables = {
        "TPU_WORKER_ID": str(launch.worker_id),
        "TPU_WORKER_HOSTNAMES": hosts,
        environment.RANK: str(launch.rank),
        environment.WORLD_SIZE: str(launch.world_size),
        environment.SLICES: str(launch.slices),
        environment.MAX_SLICES: str(launch.max_slices or launch.slices),
        environment.COORDINATOR_ADDRESS: launch.coordinator,
        environment.COORDINATOR_BIND_ADDRESS: launch.coordinator,
        # Also for one slice, as GKE does. JAX asks the metadata server for each of these that is unset.
        "MEGASCALE_NUM_SLICES": str(launch.slices),
        "MEGASCALE_SLICE_ID": str(launch.slice_id),
        "MEGASCALE_COORDINATOR_ADDRESS": f"{coordinator_host}:{_MEGASCALE_PORT}",
        "MEGASCALE_PORT": _MEGASCALE_PORT,
    }
    if launch.generation == "tpu7x" and "," in hosts:
        addresses = (f"[{host}]" if ":" in host else host for host in hosts.split(","))
        variables.update(
            TPU_PROCESS_ADDRESSES=",".join(f"{address}:{_LIBTPU_PORT}" for address in addresses),
            TPU_PROCESS_PORT=_LIBTPU_PORT,
        )
    if launch.stand_in_chips:
        variables[environment.SIMULATED_CHIPS] = str(paths.write_json("chips", launch.stand_in_chips))
    if any(os.environ.get(name) for name in ("grpc_proxy", "https_proxy", "http_proxy")):
        # Through a proxy, the call to the coordinator hangs.
        exempt = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
        variables["no_grpc_proxy"] = ",".join(filter(None, [exempt, coordinator_host, hosts]))
    return variables


def for_epoch(launch: Launch, paths: Paths) -> dict[str, str]:
    """The whole environment of a new process, except for what its run adds."""
    return for_every_child(paths) | for_launch(launch, paths)


def shared_cache(from_the_spec: str | None) -> str | None:
    return from_the_spec or os.environ.get(environment.COMPILATION_CACHE)


def for_the_cache(from_the_spec: str | None, paths: Paths) -> dict[str, str]:
    return {environment.COMPILATION_CACHE: shared_cache(from_the_spec) or str(paths.compilation_cache)}


def for_program(program: Program, paths: Paths, code: list[Path]) -> dict[str, str]:
    variables = {
        **for_the_cache(program.compilation_cache, paths),
        **program.env,
        environment.CONTEXT: str(paths.write_json("context", program.context)),
        environment.REPORTED: str(paths.reported_numbers),
        environment.RUN_NAME: program.inherited_name or program.name,
        environment.RUN_ATTEMPT: str(program.attempt),
        environment.PROCESS_INDEX: str(program.process_index),
        environment.LEADER_ADDRESS: program.leader_address,
    }
    if program.inputs:
        variables[environment.INPUT_DIR] = str(paths.inputs)
    if program.serve:
        variables[environment.SERVE_PORT] = str(program.serve.port)
    if program.session:
        terms = {"terms": vars(program.session), "environments": str(paths.environments)}
        variables[SESSION_TERMS] = str(paths.write_json("session", terms))
    if program.ignored_findings:
        variables[IGNORED_FINDINGS] = ",".join(program.ignored_findings)
    if program.post_mortem:
        variables[POST_MORTEM] = "1"
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [python_path(code), program.env.get("PYTHONPATH")])
    )
    return variables
