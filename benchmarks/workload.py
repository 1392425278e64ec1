"""The JAX program that every side runs: `workload.py MODE NAME`, in a folder that all hosts share.

It notes when things happened in a file there, so no figure depends on how soon anybody looks. A Job and bare
processes find their coordinator through that folder too, which spares them the wait for DNS.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(os.environ.get("SHARED_FOLDER", Path(__file__).parent))
STEPS_A_TURN = 8
WIDTH = 256
PAUSE_SECONDS = 0.02
LONGEST_SECONDS = 600
BARRIER_MILLISECONDS = 3000


class WorkloadHost:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pause = PAUSE_SECONDS
        self.rank = int(os.environ.get("TPUSYSTEM_RANK") or os.environ["JOB_COMPLETION_INDEX"])
        self.size = int(os.environ.get("TPUSYSTEM_WORLD_SIZE") or os.environ["HOSTS"])

    def stamp(self, event: str, seconds: float = 0, at: float | None = None) -> None:
        """`seconds` gives the duration of an event that has no single beginning."""
        attempt = int(os.environ.get("TPUSYSTEM_RUN_ATTEMPT", 1))
        record = {"event": event, "attempt": attempt, "rank": self.rank, "time": at or time.time()}
        with (FOLDER / f"{self.name}.stamps").open("a") as stamps:
            stamps.write(json.dumps(record | {"seconds": seconds}) + "\n")

    def fail_at_once(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            traceback.print_exc()
            # JAX's exit barrier would keep a failed Job's pods on their nodes.
            os._exit(1)

    def has_flag(self, what: str) -> bool:
        return (FOLDER / f"{self.name}.{what}").exists()

    def apply_order(self, order: str, before: Callable[[], object] = lambda: None) -> None:
        """`before` runs before the order's file is removed, so that the other hosts can read it too."""
        file = FOLDER / f"{self.name}.{order}"
        what, number = file.read_text().split()
        before()
        file.unlink(missing_ok=True)
        ORDERS[what](self, int(number))
        self.stamp("obeyed")

    def join(self) -> None:
        import jax

        coordinator = os.environ.get("JAX_COORDINATOR_ADDRESS") or self._find_coordinator()
        jax.distributed.initialize(
            coordinator_address=coordinator,
            coordinator_bind_address=coordinator,
            num_processes=self.size,
            process_id=self.rank,
            cluster_detection_method="deactivate",
        )

    def _find_coordinator(self) -> str:
        notice = FOLDER / f"{self.name}.coordinator"
        if self.rank == 0:
            with socket.create_server((os.environ["POD_IP"], 0)) as free:
                address = "{}:{}".format(*free.getsockname())
            notice.symlink_to(address)
            return address
        deadline = time.monotonic() + LONGEST_SECONDS
        while time.monotonic() < deadline:
            try:
                address = str(notice.readlink())
                host, _, port = address.rpartition(":")
                # Dialling too early would cost a second of gRPC's back-off, which the agent avoids too.
                socket.create_connection((host, int(port))).close()
            except OSError:
                time.sleep(0.005)
            else:
                return address
        raise TimeoutError("The coordinator never listened.")


def all_reduce() -> Callable[[bool], int]:
    """A collective step: it counts the devices whose hosts say yes."""
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(np.array(jax.devices()), ("devices",))
    spread = NamedSharding(mesh, PartitionSpec("devices"))
    total = jax.jit(jax.numpy.sum, out_shardings=NamedSharding(mesh, PartitionSpec()))

    def step(yes: bool) -> int:
        own = np.full(1, yes, np.int32)
        return int(total(jax.make_array_from_callback((mesh.size,), spread, lambda _: own)))

    return step


def checks(host: WorkloadHost) -> None:
    import jax

    from tpusystem_agent.launchers.runtime.checker import Checker

    checker = Checker(jax.local_devices(), jax.devices(), saved=None)
    checker.check_alone()
    checker.check_together()
    host.stamp("checked")


def one_step(host: WorkloadHost) -> None:
    import jax

    if all_reduce()(True) != jax.device_count():
        raise ArithmeticError("The all-reduce gave a wrong sum.")
    host.stamp("stepped")


def steps_until_told(host: WorkloadHost) -> None:
    step = all_reduce()
    step(False)
    host.stamp("stepped")
    deadline = time.monotonic() + LONGEST_SECONDS
    try:
        while time.monotonic() < deadline:
            # The all-reduce tells all hosts at once about a file that any of them has seen.
            if step(host.has_flag("finish") or host.has_flag("order-all")):
                if host.has_flag("finish"):
                    break
                host.apply_order("order-all", before=lambda: step(False))
            elif host.has_flag(f"order-{host.rank}"):
                host.apply_order(f"order-{host.rank}")
            time.sleep(host.pause)
    except Exception as error:
        # Trainers wrap errors like this, so a victim's last line of output is not JAX's.
        raise RuntimeError("The training step failed.") from error
    host.stamp("finished")


def steps_with_a_child(host: WorkloadHost) -> None:
    """The child leaves the process group and is never waited for, so a careless agent would leak it."""
    subprocess.Popen(["sleep", str(LONGEST_SECONDS)], start_new_session=True)
    steps_until_told(host)


def allocate(host: WorkloadHost, size: int) -> None:
    ballast = b"x" * size
    time.sleep(LONGEST_SECONDS)
    del ballast


def sleep(host: WorkloadHost, seconds: int) -> None:
    time.sleep(seconds)


def hold_the_gil(host: WorkloadHost, seconds: int) -> None:
    import ctypes

    ctypes.PyDLL(None).sleep(seconds)


def leave(host: WorkloadHost, code: int) -> None:
    sys.exit(code)


def diverge(host: WorkloadHost, width: int) -> None:
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    spread = NamedSharding(Mesh(np.array(jax.devices()), ("devices",)), PartitionSpec("devices"))
    rows = jax.make_array_from_callback((jax.device_count(), width), spread, lambda _: np.ones((1, width)))
    jax.jit(lambda rows: rows.sum(axis=0))(rows).block_until_ready()


def slow_down(host: WorkloadHost, milliseconds: int) -> None:
    host.pause = milliseconds / 1000


def evaluate(host: WorkloadHost, seconds: int) -> None:
    import jax

    local, deadline = jax.jit(lambda x: x + 1), time.monotonic() + seconds
    while time.monotonic() < deadline:
        local(1.0).block_until_ready()
        time.sleep(PAUSE_SECONDS)


def compile_slowly(host: WorkloadHost, seconds: int) -> None:
    import jax

    jax.jit(lambda: time.sleep(seconds))()


def fill_the_disk(host: WorkloadHost, size: int) -> None:
    Path("/tmp/ballast").write_bytes(b"x" * size)
    time.sleep(LONGEST_SECONDS)


def miss_a_barrier(host: WorkloadHost, late_rank: int) -> None:
    from jax._src import distributed

    time.sleep(LONGEST_SECONDS if host.rank == late_rank else 0)
    assert distributed.global_state.client
    distributed.global_state.client.wait_at_barrier("saved", BARRIER_MILLISECONDS)


def find_nan(host: WorkloadHost, step: int) -> None:
    raise FloatingPointError(f"The loss is nan at step {step}.")


def lose_a_thread(host: WorkloadHost, step: int) -> None:
    threading.Thread(target=find_nan, args=(host, step)).start()


def join_again(host: WorkloadHost, _: int) -> None:
    """Joins from a child, as a data loader's process does when it imports the main file."""
    subprocess.run([sys.executable, "-c", "import jax; jax.distributed.initialize()"])
    time.sleep(LONGEST_SECONDS)


_HARMFUL = (allocate, fill_the_disk, hold_the_gil, leave, diverge, miss_a_barrier, find_nan, join_again)
_HARMLESS_IF_SHORT = (sleep, slow_down, evaluate, compile_slowly, lose_a_thread)
ORDERS = {order.__name__: order for order in (*_HARMFUL, *_HARMLESS_IF_SHORT)}


def train(host: WorkloadHost) -> None:
    """Data-parallel gradient descent that prints each step, so that the agent has output to carry."""
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(np.array(jax.devices()), ("devices",))
    whole, spread = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("devices"))
    block = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
    weights = jax.make_array_from_callback(block.shape, whole, lambda _: block / WIDTH)
    batch = jax.make_array_from_callback((mesh.size * WIDTH, WIDTH), spread, lambda _: block)

    def loss(weights: jax.Array, batch: jax.Array) -> jax.Array:
        return jax.numpy.mean((jax.numpy.tanh(batch @ weights) - batch) ** 2)

    def descend(weights: jax.Array, batch: jax.Array) -> jax.Array:
        gradient: jax.Array = jax.grad(loss)(weights, batch)
        return weights - 0.1 * gradient

    step = jax.jit(descend, out_shardings=whole)
    with socket.socket(socket.AF_UNIX) as benchmark:
        benchmark.connect(str(FOLDER / f"{host.name}.turns"))
        while benchmark.recv(1):
            ends = []
            for number in range(1 + STEPS_A_TURN):
                weights = step(weights, batch).block_until_ready()
                print(f"step {number}", flush=True)
                ends.append(time.perf_counter())
            # The first step only synchronizes the hosts, and is not timed.
            benchmark.sendall(b"%f\n" % ((ends[-1] - ends[0]) / STEPS_A_TURN))


MODES = {mode.__name__: mode for mode in (checks, one_step, steps_until_told, steps_with_a_child, train)}


def main(mode: str, name: str) -> None:
    host = WorkloadHost(name)
    host.stamp("started")
    host.fail_at_once(host.join)
    host.fail_at_once(lambda: MODES[mode](host))


if __name__ == "__main__":
    main(*sys.argv[1:])
