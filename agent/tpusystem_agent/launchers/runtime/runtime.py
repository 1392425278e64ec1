"""The runtime: it joins the world, opens the chips, checks them, and then does as the agent says."""

import json
import os
import shutil
import socket
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import jax

from tpusystem.model import wire
from tpusystem.model.orders import Launch
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem.program.devices import read_host
from tpusystem_agent.failures import diagnosis
from tpusystem_agent.injected import hooks
from tpusystem_agent.launchers.runtime import warm
from tpusystem_agent.launchers.runtime.cache_exchange import Exchange
from tpusystem_agent.launchers.runtime.checker import Checker, WrongAnswer
from tpusystem_agent.launchers.runtime.saved_code import SavedCode
from tpusystem_agent.launchers.runtime.warm_preload import preload
from tpusystem_agent.local_cache import pod_cache
from tpusystem_agent.local_cache.pod_cache import PodCache

# The operator's deadline comes first, because only the operator can say who was late.
_TIMEOUT_MARGIN_SECONDS = 60


class _Unfit(Exception):
    def __init__(self, reason: Reason, message: str, evidence: Evidence = Evidence.OWN) -> None:
        self.fault = Fault(reason, evidence, message)


def main(channel: socket.socket) -> None:
    def tell(**changes: Any) -> None:
        channel.sendall(json.dumps(changes, default=asdict).encode() + b"\n")

    def next_command() -> dict[str, Any]:
        command: dict[str, Any] = next(commands)
        if "shutdown" in command:
            _shut_down()
        return command

    hooks.allow_stack_requests()
    commands = map(json.loads, channel.makefile("rb"))
    first = next(commands)
    os.environ.update(first["variables"])
    # Code that came out of JAX's cache cannot be saved again, and a bucket would be slow to ask.
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        _open(launch := wire.decode(Launch, first["launch"]), tell)
        checker = Checker(jax.local_devices(), jax.devices(), SavedCode(**first["saved_code"]), launch.slices)
        exchange = Exchange(PodCache(Path(os.environ[pod_cache.FOLDER])), launch)
        exchange.announce()
        rates = _check(checker, tell)
        exchange.complete()
        tell(stage=Stage.VERIFIED, checked_round=0, rates=rates)
        checker.save_code()
        command = preload(launch.preload, next_command) if launch.preload else next_command()
        while "check" in command:
            rates = _check(checker, tell)
            tell(stage=Stage.VERIFIED, checked_round=command["check"], rates=rates)
            command = next_command()
    except Exception as error:
        # The checks' saved code may itself be what failed.
        shutil.rmtree(first["saved_code"]["on_pod"], ignore_errors=True)
        tell(fault=_explain(error))
        # Process 0 carries the coordinator. Leaving now would bring the others down before they report.
        next(commands, None)
        os._exit(1)

    def fail(error: Exception) -> NoReturn:
        tell(fault=diagnosis.of_start_error(error))
        # The agent kills this process. An exit might reach it before the fault does.
        next(commands, None)
        os._exit(1)

    del checker
    try:
        program = warm.prepare(command, fail)
    except (warm.CannotRunWarm, OSError, ValueError) as error:
        fail(error)
    program()


def _shut_down() -> NoReturn:
    """On any thread."""
    try:
        jax.distributed.shutdown()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    print("jax.distributed was shut down in order.", flush=True)
    os._exit(0)


def _check(checker: Checker, tell: Callable[..., None]) -> dict[str, float]:
    tell(stage=Stage.CHECKING_ALONE)
    rates = checker.check_alone()
    tell(stage=Stage.CHECKING_TOGETHER)
    return rates | checker.check_together()


def _open(launch: Launch, tell: Callable[..., None]) -> None:
    tell(stage=Stage.JOINING)
    jax.distributed.initialize(
        coordinator_address=launch.coordinator,
        coordinator_bind_address=launch.coordinator,
        num_processes=launch.world_size,
        process_id=launch.rank,
        cluster_detection_method="deactivate",
        initialization_timeout=min(launch.initialize_seconds + _TIMEOUT_MARGIN_SECONDS, 2**31 - 1),
    )
    tell(stage=Stage.OPENING)
    host = read_host(jax.local_devices(), launch.slice_id)
    tell(host=host)
    counts = set(Counter(device.process_index for device in jax.devices()).values())
    _require_devices(len(host.coordinates), launch.devices_per_host, hosts_agree=len(counts) == 1)


def _require_devices(found: int, expected: int, hosts_agree: bool) -> None:
    if not found:
        raise _Unfit(Reason.NO_DEVICES, f"found no TPU: JAX offers only {jax.default_backend()} devices")
    if found != expected:
        alike = hosts_agree and jax.process_count() > 1 and found == jax.local_device_count()
        reason = Reason.TOPOLOGY_MISMATCH if alike else Reason.DEVICE_COUNT_MISMATCH
        raise _Unfit(reason, f"has {found} devices instead of {expected}")
    if not hosts_agree:
        raise _Unfit(Reason.PEER_LOST, "saw that the hosts have unequal numbers of devices", Evidence.VICTIM)


def _explain(error: Exception) -> Fault:
    if isinstance(error, _Unfit):
        return error.fault
    if isinstance(error, WrongAnswer):
        return Fault(Reason.CHECK_FAILED, Evidence.OWN, str(error), check=error.check)
    traceback.print_exception(error)
    return diagnosis.of_runtime_error(f"{type(error).__name__}: {error}")
