"""The runtime: it joins the world, opens the chips, checks them, and then does as the supervisor says."""

import os
import shutil
import traceback
from collections import Counter
from pathlib import Path
from typing import NoReturn

import jax

from tpusystem.model import topology_variables
from tpusystem.model.errors import quoted
from tpusystem.model.orders import Launch
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem.program.devices import read_host
from tpusystem_agent.failures import diagnosis
from tpusystem_agent.injected import hooks
from tpusystem_agent.ipc import runtime_messages as messages
from tpusystem_agent.ipc.channel import BlockingChannel, Message, expect
from tpusystem_agent.launchers.runtime import warm
from tpusystem_agent.launchers.runtime.cache_exchange import CacheExchange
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


def main(supervisor: BlockingChannel) -> None:
    def next_message() -> Message:
        if isinstance(message := supervisor.receive(), messages.ShutDown):
            _shut_down()
        return message

    def fail(fault: Fault) -> NoReturn:
        supervisor.send(messages.Failed(fault))
        # It waits to be killed. Its exit could reach the supervisor before the fault does, and process 0's
        # would take the coordinator along, and so bring the others down before they report.
        supervisor.receive()
        os._exit(1)

    def fail_to_start(error: Exception) -> NoReturn:
        fail(diagnosis.of_start_error(error))

    hooks.attach_to_the_epoch()
    first = expect(messages.OpenChips, supervisor.receive())
    launch = first.launch
    os.environ.update(first.variables)
    # Code that came out of JAX's cache cannot be saved again, and a bucket would be slow to ask.
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        _open(launch, supervisor)
        saved = SavedCode(first.saved_checks, first.shared_checks, first.read_shared_checks)
        checker = Checker(jax.local_devices(), jax.devices(), saved, launch.slices)
        exchange = CacheExchange(PodCache(Path(os.environ[pod_cache.FOLDER])), launch)
        exchange.announce()
        rates = _check(checker, supervisor)
        exchange.complete()
        supervisor.send(messages.ChecksPassed(0, rates))
        checker.save_code()
        warm.rehearse()
        message = preload(launch.preload, next_message) if launch.preload else next_message()
        while isinstance(message, messages.RunChecks):
            supervisor.send(messages.ChecksPassed(message.check_round, _check(checker, supervisor)))
            message = next_message()
        if isinstance(message, messages.RunDeepCheck):
            # Most runtimes never need it, and all become programs that must not pay for the import.
            from tpusystem_agent.launchers.runtime.deep_check import check

            supervisor.send(messages.DeepCheckEnded(check.run(message.terms, launch)))
            message = next_message()
    except Exception as error:
        # The checks' saved code may itself be what failed.
        shutil.rmtree(first.saved_checks, ignore_errors=True)
        fail(_explain(error))

    del checker, saved
    try:
        program = warm.prepare(expect(messages.RunProgram, message), fail_to_start)
    except (warm.CannotRunWarm, OSError, ValueError) as error:
        fail_to_start(error)
    program()


def _shut_down() -> NoReturn:
    """May be called on any thread."""
    try:
        jax.distributed.shutdown()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    print("jax.distributed was shut down in order.", flush=True)
    os._exit(0)


def _check(checker: Checker, supervisor: BlockingChannel) -> dict[str, float]:
    supervisor.send(messages.StageReached(Stage.CHECKING_ALONE))
    rates = checker.check_alone()
    supervisor.send(messages.StageReached(Stage.CHECKING_TOGETHER))
    return rates | checker.check_together()


def _open(launch: Launch, supervisor: BlockingChannel) -> None:
    _require_wrapping(launch)
    supervisor.send(messages.StageReached(Stage.JOINING))
    jax.distributed.initialize(
        coordinator_address=launch.coordinator,
        coordinator_bind_address=launch.coordinator,
        num_processes=launch.world_size,
        process_id=launch.rank,
        cluster_detection_method="deactivate",
        initialization_timeout=min(launch.initialize_seconds + _TIMEOUT_MARGIN_SECONDS, 2**31 - 1),
    )
    supervisor.send(messages.StageReached(Stage.OPENING))
    host = read_host(jax.local_devices(), launch.slice_id)
    supervisor.send(messages.ChipsOpened(host))
    counts = set(Counter(device.process_index for device in jax.devices()).values())
    _require_devices(len(host.coordinates), launch.devices_per_host, hosts_agree=len(counts) == 1)


def _require_wrapping(launch: Launch) -> None:
    """JAX does not say whether a mesh wraps. What libtpu is told is all that can be seen."""
    told = os.environ.get(topology_variables.WRAP, "")
    if launch.must_wrap and told.lower().replace(" ", "") != "true,true,true":
        raise _Unfit(
            Reason.TOPOLOGY_MISMATCH,
            f"would open a mesh that does not wrap around, and so is slower: {topology_variables.WRAP} is "
            f"{quoted(told)}. Remove that variable from spec.template",
        )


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
