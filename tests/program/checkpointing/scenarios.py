"""What each host of a world of slices does. It prints the name of each scenario that has held.

A slice has two hosts. The weights are sharded within a slice, and each slice has all of them. An exception
stands for a kill: it leaves the folders as they are, and the next `with` is the next attempt.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tpusystem
from tpusystem.program.checkpointing import pace, peers

address, HOST = os.environ["JAX_COORDINATOR_ADDRESS"], int(os.environ["TPUSYSTEM_RANK"])
HOSTS, TOP = int(os.environ["TPUSYSTEM_WORLD_SIZE"]), Path(sys.argv[1])
jax.distributed.initialize(
    address, HOSTS, HOST, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
MESH = Mesh(np.array(jax.devices()).reshape(HOSTS // 2, -1), ("slice", "model"))
SHARDED, WHOLE = (NamedSharding(MESH, spec) for spec in (PartitionSpec("model"), PartitionSpec()))
# Every step is saved to memory, and a transfer takes several chunks.
pace._GROWTH, peers._CHUNK_BYTES = 0, 1024

warnings = []
jax.monitoring.register_event_listener(lambda event, message=None, **_: message and warnings.append(message))


class Killed(Exception):
    pass


class Rows:
    """Its position differs from host to host, unless it is global."""

    def __init__(self, is_global=False):
        self.key, self.stride = ("global_next_index", 1) if is_global else ("row", HOST + 1)
        self.row = 0

    def get_state(self):
        return {self.key: self.row}

    def set_state(self, state):
        self.row = state[self.key]


def state_at(step, sharding=SHARDED):
    weights = np.arange(4096, dtype=np.float32).reshape(64, 64) + step
    key = np.asarray(jax.random.key_data(jax.random.key(step)))
    return {
        "weights": jax.make_array_from_callback(weights.shape, sharding, weights.__getitem__),
        "half": jax.make_array_from_callback((4,), WHOLE, lambda _: np.full(4, step, jnp.bfloat16)),
        "key": jax.random.wrap_key_data(jax.make_array_from_callback(key.shape, WHOLE, key.__getitem__)),
        "count": jnp.int32(step),
        "step": step,
    }


def parts(state):
    state = state | {"key": jax.random.key_data(state["key"])}
    return {
        name: [(str(leaf.dtype), np.asarray(one.data).tolist()) for one in leaf.addressable_shards]
        if isinstance(leaf, jax.Array)
        else repr(leaf)
        for name, leaf in state.items()
    }


def attempt(until=0, sharding=SHARDED, is_global=False, change=lambda state: state):
    """Returns the step that it restored, once it has checked that state."""
    rows = Rows(is_global)
    multihost_utils.sync_global_devices("before")
    warnings.clear()
    with contextlib.suppress(Killed), tpusystem.checkpoints(storage(), data=rows) as checkpoints:
        first, state = checkpoints.restore(state_at(0, sharding))
        assert parts(state) == parts(state_at(first, sharding))
        assert (state["weights"].sharding, rows.row) == (sharding, first * rows.stride)
        for step in range(first + 1, until + 1):
            rows.row += rows.stride
            checkpoints.save(step, change(state_at(step, sharding)))
            checkpoints._memory.wait()
            checkpoints._storage.wait()
        raise Killed
    multihost_utils.sync_global_devices("after")
    return first


def storage():
    return local().parent / "storage"


def local():
    return Path(os.environ["TPUSYSTEM_LOCAL_CHECKPOINT_DIR"])


def use_folder(scenario, host):
    (folder := TOP / scenario / f"host-{host}").mkdir(parents=True, exist_ok=True)
    os.environ["TPUSYSTEM_LOCAL_CHECKPOINT_DIR"] = str(folder)


def lose(*hosts, copies="*"):
    for path in local().glob(f"*/{copies}") if HOST in hosts else ():
        path.unlink()


def warned(text):
    return HOST > 0 or any(text in message for message in warnings)


@contextlib.contextmanager
def refused(text):
    try:
        yield
    except ValueError as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"nothing said {text}")


def a_kill_costs_no_saved_step():
    assert (attempt(until=4), attempt(until=6), attempt(), warnings) == (0, 4, 6, [])
    assert len(list(local().glob("*/*"))) == 1


def a_new_slice_gets_its_state_from_the_other():
    attempt(until=4)
    lose(0, 1)
    assert (attempt(until=5), attempt(), warnings) == (4, 5, [])


def hosts_that_change_places_get_the_right_shards():
    attempt(until=4)
    use_folder(local().parent.name, (HOST + 1) % HOSTS)
    assert attempt() == 4


def one_host_is_enough_for_a_replicated_state():
    attempt(until=4, sharding=WHOLE)
    lose(0, 1, 3)
    assert attempt(sharding=WHOLE) == 4


def a_save_that_was_cut_short_gives_way_to_the_one_before():
    attempt(until=4)
    lose(1, 3, copies="4-*")
    assert (attempt(), warnings) == (3, [])


def a_damaged_copy_is_replaced_by_a_peers():
    attempt(until=4)
    for path in local().glob("*/4-*") if HOST == 1 else ():
        data = bytearray(path.read_bytes())
        data[-200] ^= 1
        path.write_bytes(data)
    assert attempt() == 4 and warned("step 4 in the memory of process 1 is damaged")


def a_shard_that_no_host_has_comes_from_storage():
    attempt(until=4)
    lose(0, 2)
    assert attempt() == 1 and warned("restored step 1: step 4 in memory lacks the part of a host")


def a_slice_that_was_away_does_not_bring_an_abandoned_step_back():
    attempt(until=6)
    shutil.copytree(local(), away := local().with_name(f"away-{HOST}"))
    lose(*range(HOSTS))
    assert attempt(until=3) == 1
    if HOST > 1:
        os.environ["TPUSYSTEM_LOCAL_CHECKPOINT_DIR"] = str(away)
    assert attempt() == 3 and warned("step 6 in memory is stale")


def a_full_folder_on_some_hosts_costs_only_their_saves():
    if HOST > 1:
        os.environ["TPUSYSTEM_LOCAL_CHECKPOINT_BYTES"] = "1000"
    attempt(until=4)
    assert ["raise localCheckpoints.size" in one for one in warnings] == [True] * (HOST > 1)
    os.environ.pop("TPUSYSTEM_LOCAL_CHECKPOINT_BYTES", None)
    assert attempt() == 4


def a_sharding_that_a_step_changed_is_put_back():
    attempt(until=3, change=lambda state: state | {"weights": jax.device_put(state["weights"], WHOLE)})
    assert attempt() == 3


def values_that_differ_between_hosts_are_refused():
    with refused("different values of state['count']"):
        attempt(until=1, change=lambda state: state | {"count": jnp.int32(HOST)})


def it_works_under_the_programs_own_mesh():
    attempt(until=2)
    lose(0, 1)
    rows, state = Rows(), state_at(0)
    with peers._using(MESH), tpusystem.checkpoints(storage(), data=rows) as checkpoints:
        first, state = checkpoints.restore(state)
        checkpoints.save(3, state)
    assert first == 2 and (storage() / "3").is_dir()


def before_shrinking():
    attempt(until=4, is_global=True)
    use_folder("own-positions", HOST)
    attempt(until=2)


def the_second_slice_goes_on_alone():
    use_folder("before_shrinking", HOST + 2)
    assert attempt(is_global=True) == 4
    use_folder("before_shrinking", f"new-{HOST}")
    assert attempt(is_global=True) == 1


def positions_that_belong_to_other_hosts_are_refused():
    use_folder("own-positions", HOST)
    with refused("position for 4 hosts, and there are 2 now"):
        attempt()


for name in sys.argv[2:]:
    use_folder(name, HOST)
    globals()[name]()
    print(f"held: {name}", flush=True)
