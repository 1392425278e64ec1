"""The stand-in TPU driver. It is mounted into containers as a JAX plugin, so it imports nothing of ours.

It makes JAX's CPU devices behave as a node's chips do: one process at a time, and faults that the process
did not ask for. JAX offers no public place to do that from, hence the patches to its insides.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

SLOW_SECONDS = 0.05
SLOW_LINK_SECONDS = 0.25
# As on a link that has lost bandwidth, small messages are not delayed.
SLOW_LINK_FROM_BYTES = 4096
FLAKY_ONCE_IN = 50
# Each check takes the GIL from a program whose steps may be being timed, so checks are rare.
NOTICE_SECONDS = 0.5
NO_TPU = "UNKNOWN: TPU initialization failed: No jellyfish device found."
IN_USE = (
    "ABORTED: The TPU is already in use by process with pid {}. "
    "Not attempting to load libtpu.so in this process."
)
SESSION_FAILED = (
    "session_master.cc:505] Session is failing with the following status: Session master detected TPU "
    "session error from worker {}:8471. The reporting TPU chip locations are:tpu0:pe0:0",
    "tpunetd_client.cc:311] Detected failure SLICE_FAILURE_CHIP_DRIVER_ERROR in session 5a4db0c5a4db0c00; "
    "Start failure handling",
)


def initialize() -> None:
    """JAX calls this before it opens its first backend."""
    from jax._src import xla_bridge

    if "TPUSYSTEM_SIMULATED_CHIPS" not in os.environ:
        return
    chips = Chips(Path(os.environ["TPUSYSTEM_SIMULATED_CHIPS"]))
    registration = xla_bridge._backend_factories["cpu"]
    make_client = registration.factory

    def open_chips() -> Any:
        # The ordinary setter takes the lock that JAX holds while it calls us.
        xla_bridge.num_cpu_devices.set_global(chips.open())
        return make_client()

    registration.factory = open_chips
    _share_cache_keys()
    _corrupt_transfers(chips)
    _slow_a_link(chips)
    update_hook = _disturb_executions(chips)

    def watch_faults() -> None:
        while True:
            update_hook()
            chips.end_if_failed()
            time.sleep(NOTICE_SECONDS)

    threading.Thread(target=watch_faults, name="simulated-chips", daemon=True).start()


class Chips:
    def __init__(self, description: Path) -> None:
        self._description = description
        self._faults = description.with_name("faults")
        self._holder: int | None = None
        self._calls = Counter[object]()

    def has_fault(self, kind: str) -> bool:
        return os.access(f"{self._faults}/{kind}", os.F_OK)

    def take_fault(self, kind: str) -> bool:
        """For a fault that strikes once."""
        try:
            (self._faults / kind).unlink()
        except FileNotFoundError:
            return False
        return True

    def open(self) -> int:
        """Takes the chips until this process ends, and returns the number of devices."""
        description = json.loads(self._description.read_text())
        if not description["coordinates"]:
            raise _cannot_open(NO_TPU)
        if description["heldBy"]:
            raise _cannot_open(IN_USE.format(description["heldBy"]))
        lock = os.open(self._description.with_name("lock"), os.O_RDWR)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            holder = os.read(lock, 16).decode().strip()
            os.close(lock)
            raise _cannot_open(IN_USE.format(holder)) from None
        os.write(lock, f"{os.getpid():<16}".encode())
        # We wait for the kubelet to send the signal, because process 1 ignores signals from itself.
        while self.has_fault("crash") or self.has_fault("hang"):
            time.sleep(0.01)
        self._holder = os.getpid()
        self.end_if_failed()
        return len(description["coordinates"])

    def miscompute_if_flaky(self, computation: object, outputs: object) -> None:
        """Calls are counted for each computation, so the ordinary checks, which make few, pass."""
        if self.has_fault("flaky-chip"):
            self._calls[computation] += 1
            if self._calls[computation] % FLAKY_ONCE_IN == 0:
                _flip_a_bit(outputs, lambda: True)

    def end_if_failed(self) -> None:
        """Under `tpu-fault` the holder ends as libtpu ends it: with no output and no exit handlers."""
        if self._holder != os.getpid() or not self.take_fault("tpu-fault"):
            return
        # libtpu also carries on when it cannot write its log.
        with contextlib.suppress(OSError):
            _log_errors([line.format(socket.gethostbyname(socket.gethostname())) for line in SESSION_FAILED])
        os._exit(1)


def _log_errors(messages: list[str]) -> None:
    """Logs as glog does: to one file for each severity up to ERROR, with a link to the latest."""
    folder = os.environ.get("TPU_LOG_DIR") or "/tmp/tpu_logs"
    if folder == "disabled":
        return
    now, thread = datetime.now(), threading.get_native_id()
    text = "".join(f"E{now:%m%d %H:%M:%S.%f} {thread:7} {message}\n" for message in messages)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for severity in ("INFO", "WARNING", "ERROR"):
        name = f"tpu_driver.{socket.gethostname()}.sandbox.log.{severity}.{now:%Y%m%d-%H%M%S}.{os.getpid()}"
        Path(folder, name).write_text(text)
        link = Path(folder, f"tpu_driver.{severity}")
        link.unlink(missing_ok=True)
        link.symlink_to(name)


def _cannot_open(cause: str) -> RuntimeError:
    return RuntimeError(f"Unable to initialize backend 'tpu': {cause}")


def _share_cache_keys() -> None:
    """On TPUs all hosts have one key for a computation. On CPUs each has its own, and would share nothing."""
    from jax._src import cache_key

    def hash_devices(hash_obj: Any, accelerators: Any) -> None:
        # This is an array of any shape, or a list in later releases of JAX.
        devices = getattr(accelerators, "flat", accelerators)
        hash_obj.update(repr([device.id for device in devices]).encode())

    cache_key._hash_accelerator_config = hash_devices


def _corrupt_transfers(chips: Chips) -> None:
    """Under `wrong-answer`, every floating-point number sent to the node's last device gains one."""
    import jax
    from jaxlib import xla_client

    put: Callable[..., Any] = xla_client.batched_device_put

    def corrupting_put(
        aval: Any, sharding: Any, shards: Sequence[Any], devices: Sequence[Any], *args: Any, **options: Any
    ) -> Any:
        if chips.has_fault("wrong-answer") and jax.numpy.issubdtype(aval.dtype, np.floating):
            broken = jax.local_devices()[-1]
            shards = [
                np.asarray(np.asarray(shard) + 1, aval.dtype) if device == broken else shard
                for shard, device in zip(shards, devices, strict=True)
            ]
        return put(aval, sharding, shards, devices, *args, **options)

    xla_client.batched_device_put = corrupting_put


def _slow_a_link(chips: Chips) -> None:
    """Under `slow-link`, what `ppermute` brings over one link arrives late.

    The link is the first one from another host that a large `ppermute` over all devices uses.
    """
    import jax

    permute, link = jax.lax.ppermute, list[int]()

    def arrive(place: Any, _block: Any) -> Any:
        if place == link[1] and chips.has_fault("slow-link"):
            time.sleep(SLOW_LINK_SECONDS)
        return np.ones((), bool)

    def slow_permute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
        received = permute(x, axis_name, perm)  # type: ignore[no-untyped-call]
        is_large = isinstance(x, jax.Array) and x.size * x.dtype.itemsize >= SLOW_LINK_FROM_BYTES
        if not (
            is_large and chips.has_fault("slow-link") and jax.lax.psum(1, axis_name) == jax.device_count()
        ):
            return received
        is_here = [device.process_index == jax.process_index() for device in jax.devices()]
        inbound = sorted(
            [source, target] for source, target in perm if is_here[target] and not is_here[source]
        )
        if inbound and not link:
            link.extend(inbound[0])
        if link not in inbound:
            return received
        answer = jax.ShapeDtypeStruct((), bool)
        has_arrived = jax.pure_callback(arrive, answer, jax.lax.axis_index(axis_name), received)
        return jax.numpy.where(has_arrived, received, x)

    jax.lax.ppermute = slow_permute


def _disturb_executions(chips: Chips) -> Callable[[], None]:
    """A function's first call goes through Python. Later ones stay in C++, which calls a hook if one is set;
    the function returned sets it only while the fault lasts, so that a healthy step pays nothing."""
    from jax._src import api, config, stages
    from jax._src.interpreters import pxla

    hook = api._post_hook_state

    def delay() -> None:
        if chips.has_fault("slow"):
            time.sleep(SLOW_SECONDS)

    def disturb(function: object, _arguments: object, _options: object, outputs: object) -> None:
        delay()
        chips.miscompute_if_flaky(function, outputs)
        if chips.has_fault("bit-flip"):
            _flip_a_bit(outputs, lambda: chips.take_fault("bit-flip"))

    def update_hook() -> None:
        if any(map(chips.has_fault, ("slow", "bit-flip", "flaky-chip"))):
            hook.set_global(disturb)
        elif hook.get_global() is disturb:
            hook.set_global(None)

    execute, called = pxla.ExecuteReplicated.__call__, set[int]()

    def disturbed_call(execution: Any, *arguments: Any) -> Any:
        """A computation with effects never leaves Python."""
        # Once code has entered `jax.debug_nans(False)`, its thread has a hook of None that hides ours.
        if hook.get_local() is None and not (config.debug_nans.value or config.debug_infs.value):
            hook.set_local(config.config_ext.unset)
        delay()
        outputs = execute(execution, *arguments)
        chips.miscompute_if_flaky(execution, outputs)
        if chips.has_fault("bit-flip"):
            if id(execution) in called:
                _flip_a_bit(outputs, lambda: chips.take_fault("bit-flip"))
            called.add(id(execution))
        return outputs

    setattr(pxla.ExecuteReplicated, "__call__", disturbed_call)  # noqa: B010
    _run_before_calls(stages.Compiled, update_hook)
    return update_hook


def _flip_a_bit(outputs: object, strikes: Callable[[], bool]) -> None:
    """In the largest floating-point output, on the node's last device: the highest bit of a mantissa.

    A lower one could be rounded away by the next update.
    """
    import jax

    arrays = [one for one in jax.tree.leaves(outputs) if isinstance(one, jax.Array) and one.ndim]
    floats = [one for one in arrays if jax.numpy.issubdtype(one.dtype, np.floating) and one.size]
    largest = max(floats, key=lambda one: one.size, default=None)
    shards = {shard.device: shard for shard in largest._arrays} if largest is not None else {}  # type: ignore[attr-defined]
    if (shard := shards.get(jax.local_devices()[-1])) is not None and strikes():
        byte, bit = divmod(jax.numpy.finfo(shard.dtype).nmant - 1, 8)  # type: ignore[no-untyped-call]
        ctypes.c_uint8.from_address(shard.block_until_ready().unsafe_buffer_pointer() + byte).value ^= (
            1 << bit
        )


def _run_before_calls(callable_type: Any, action: Callable[[], None]) -> None:
    call = callable_type.__call__

    def call_after_action(*args: Any, **options: Any) -> Any:
        action()
        return call(*args, **options)

    callable_type.__call__ = call_after_action
