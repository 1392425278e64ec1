"""What makes a trainer's second start short: every host's compiled code, and a primed interpreter."""

import json

import pytest

import tpusystem
from tests.cluster.tenant import manifest, sharing, workers
from tpusystem.client.session.errors import RemoteError

PROGRAM = """
import os, sys
loaded = []
sys.addaudithook(lambda event, arguments: event == "import" and loaded.append(arguments[0]))
import optax
primed = "jax" not in loaded and "optax._src" not in loaded
import json, jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.distributed.initialize()
jax.numpy.zeros(1).block_until_ready()
if folder := sys.argv[2]:
    jax.config.update("jax_compilation_cache_dir", os.path.expanduser(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

def note_writer(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/shared/cache/") and "w" in str(arguments[1]):
        print(jax.process_index(), file=open("/shared/writers", "a"), flush=True)

sys.addaudithook(note_writer)
spread = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))
rows = jax.make_array_from_callback((8,), spread, lambda _: np.ones(1, np.float32))
events.clear()

@jax.jit
def scaled_sum(rows):
    return rows.sum() * int(sys.argv[1])

total = float(scaled_sum(rows))
hit = "/jax/compilation_cache/cache_hits" in events
print(json.dumps({"total": total, "hit": hit, "primed": primed}))
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def tenant(module_tenant, shared):
    pool = module_tenant.add_pool("v6e:2x4:4")
    module_tenant.system("demo", "v6e", nodePools=[pool], preload=["optax"], template=sharing(shared))
    return module_tenant


def run(tenant, tmp_path, factor, cache="", start="--warm"):
    """Whether each host found its code compiled."""
    (tmp_path / "main.py").write_text(PROGRAM)
    command = "run", "demo", start, "--workers=all", "--", "python", "main.py", str(factor), cache
    done = tenant.tpu(*command, cwd=tmp_path)
    results = [
        json.loads(line.partition(" ")[2]) for line in sorted(done.stdout.splitlines()) if "total" in line
    ]
    assert [(one["total"], one["primed"]) for one in results] == [(8 * factor, True)] * 2, done.stderr
    assert "Warning" not in done.stderr
    return [one["hit"] for one in results]


def test_every_host_keeps_what_it_compiled_and_a_new_pod_gets_it_from_its_peer(tenant, tmp_path):
    assert run(tenant, tmp_path, 2) == [False, False]
    assert run(tenant, tmp_path, 3, cache="~/own") == [False, False]
    assert run(tenant, tmp_path, 3, cache="~/own") == [True, True]

    # First process 0, which carries the coordinator, and then the peer that it has learnt from.
    for index in (0, 1):
        status = tenant.ready("demo")
        pod = next(worker["pod"] for worker in workers(status) if worker["processIndex"] == index)
        tenant.kubectl("delete", "pod", pod)
        tenant.ready("demo", status["epoch"])

    assert run(tenant, tmp_path, 2) == [True, True]


def test_a_shared_cache_is_written_by_process_0_alone_also_with_what_only_the_pods_have(
    tenant, tmp_path, shared
):
    run(tenant, tmp_path, 4, cache="/shared/cache")
    [entry] = shared.glob("cache/jit_scaled_sum-*")
    entry.unlink()

    assert run(tenant, tmp_path, 4, cache="/shared/cache") == [True, True]

    assert entry.exists()
    assert set((shared / "writers").read_text().split()) == {"0"}


def test_a_primed_run_joins_by_itself_and_shares_the_cache(tenant, tmp_path):
    run(tenant, tmp_path, 5)

    assert run(tenant, tmp_path, 5, start="--primed") == [True, True]


def test_in_a_session_a_variable_that_comes_too_late_fails_only_its_cell(tenant):
    client = tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig)

    with client, client.session("demo") as session:
        session.execute("import os; kept = 1")
        with pytest.raises(RemoteError, match="already read JAX_ENABLE_X64"):
            session.execute("os.environ['JAX_ENABLE_X64'] = '1'")
        session.execute("import optax; assert kept and 'JAX_ENABLE_X64' not in os.environ")


def test_what_cannot_be_primed_or_preloaded_is_refused_in_words(tenant):
    both = tenant.tpu("run", "demo", "--no-files", "--warm", "--primed", "--", "python", "a.py", check=False)
    shell = tenant.tpu("run", "demo", "--no-files", "--primed", "--", "sh", "a.sh", check=False)
    spec = {"accelerator": "v5e", "topology": "2x2", "preload": ["orbax-checkpoint"]}
    package = tenant.apply(manifest("TPUSystem", "other", spec), check=False)

    assert "Choose --warm, --primed or --fresh" in both.stderr
    assert "`python FILE ...`" in shell.stderr
    assert "spec.preload[0]" in package.stderr
