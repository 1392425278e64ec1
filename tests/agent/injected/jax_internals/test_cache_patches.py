"""The pod's cache in real JAX. Whatever it gives must be what compiling gives."""

import json
import os

import pytest

from tests.environments import ROOT
from tests.program.launch import launched, outputs
from tpusystem_agent.local_cache import pod_cache
from tpusystem_agent.local_cache.pod_cache import PodCache

pytestmark = pytest.mark.slow

WITHOUT_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}

COUNTS_HITS = """
import sys, jax, numpy as np
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
x, n = np.arange(3.0), int(sys.argv[1])
print(jax.jit(lambda x: x * n)(x))
print(sum(hits))
print(jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x) + n, x, x))(x))
"""

# The rule is Python that runs while XLA compiles. The module names it only by its address in memory.
PARTITIONS_ITSELF = """
import sys, jax, numpy as np
import jax._src.custom_partitioning
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax._src.custom_partitioning.id = lambda _: 1
split, n = NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec("x")), int(sys.argv[1])
scale = custom_partitioning(lambda x: x)
scale.def_partition(
    partition=lambda mesh, *_: (mesh, lambda x: x * n, split, (split,)),
    infer_sharding_from_operands=lambda *_: split,
    sharding_rule="i -> i",
)
print(jax.jit(scale, in_shardings=split)(np.ones(2)))
"""

EXCHANGES = """
import json, os, pathlib, types
import jax, tpusystem
from jax.experimental import multihost_utils
from tpusystem_agent.launchers.runtime.cache_exchange import CacheExchange
from tpusystem_agent.local_cache.pod_cache import PodCache

tpusystem.initialize()
rank, cache = jax.process_index(), PodCache(pathlib.Path(os.environ["TPUSYSTEM_POD_CACHE"]))
if rank == 1:
    jax.jit(lambda x: x + 1)(1)
    cache.note_run("earlier", 1)
own = [entry.key for entry in cache.entries()]
launch = types.SimpleNamespace(rank=rank, compilation_cache=None, initialize_seconds=240)
exchange = CacheExchange(cache, launch)
exchange.announce()
multihost_utils.sync_global_devices("announced")
exchange.complete()
print(json.dumps(own))
"""


def printed(pod, program, argument, **fields):
    result = pod.run("python", "program.py", argument, files={"program.py": program}, **fields)
    assert result.exit_code == 0 and not result.report.attempt.notices, (result.report.fault, result.err)
    return result.out


def test_quick_code_is_kept_and_gives_what_compiling_gives(pod):
    first, again = (printed(pod, COUNTS_HITS, "2") for _ in range(2))
    changed = printed(pod, COUNTS_HITS, "3", warm=True)

    assert first == ["[0. 2. 4.]", "0", "[2. 3. 4.]"]
    assert again == ["[0. 2. 4.]", "1", "[2. 3. 4.]"]
    assert changed == printed(pod, COUNTS_HITS, "3", env=WITHOUT_CACHE) == ["[0. 3. 6.]", "0", "[3. 4. 5.]"]


def test_an_edited_partitioning_rule_takes_effect_though_it_lands_at_the_same_address(pod):
    results = [printed(pod, PARTITIONS_ITSELF, n, env={"JAX_NUM_CPU_DEVICES": "2"}) for n in "23"]

    assert results == [["[2. 2.]"], ["[3. 3.]"]]


def test_every_host_keeps_its_code_and_one_that_has_none_gets_it_from_a_peer(tmp_path):
    def variables(rank):
        folder = str(tmp_path / f"cache-{rank}")
        path = [
            str(ROOT / "agent/tpusystem_agent/injected/startup"),
            *filter(None, [os.environ.get("PYTHONPATH")]),
        ]
        return {pod_cache.FOLDER: folder, "JAX_COMPILATION_CACHE_DIR": folder, "PYTHONPATH": ":".join(path)}

    origins = [[0, 0, 0, 0], [0, 0, 2, 0]]
    with launched(tmp_path, ["-c", EXCHANGES], "2x4", origins, extra_env=variables) as processes:
        new, old = (set(json.loads(text.splitlines()[-1])) for text in outputs(tmp_path, processes))

    taken, given = (PodCache(tmp_path / f"cache-{rank}") for rank in range(2))
    assert old - new and all(taken.get(key) == given.get(key) for key in old - new)
