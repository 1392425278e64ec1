"""A program that knows nothing of tpusystem finds its rank by JAX's own code for GKE."""

from tests.cluster.tenant import workers

PROGRAM = """
import os, jax
from jax._src import clusters
assert clusters.GkeTpuCluster.is_env_present() and not clusters.SlurmCluster.is_env_present()
jax.distributed.initialize()
assert jax.process_index() == int(os.environ["TPUSYSTEM_PROCESS_INDEX"])
print(os.environ["TPUSYSTEM_RUN_NAME"], "is one of", jax.process_count())
"""
WITHOUT_A_VARIABLE = """
import os, time
from jax._src import clusters
del os.environ["MEGASCALE_NUM_SLICES"]
time.sleep = lambda _: None
assert clusters.GkeTpuCluster.get_process_count() == 2
"""


def metadata_requests(tenant):
    return (tenant.sandbox.kubeconfig.parent / "logs" / "metadata-server.log").read_text().splitlines()


def run_with_each_start(tenant):
    before = metadata_requests(tenant)
    hosts = len(workers(tenant.ready("bare")))
    for start in ("Fresh", "Primed", "Warm"):
        status = tenant.finished(run := tenant.run("bare", PROGRAM, start=start))
        assert status["phase"] == "Succeeded", tenant.output("bare")
        tenant.wait_for_output("bare", f"{run} is one of {hosts}\n", hosts)
    assert metadata_requests(tenant) == before


def test_one_slice_asks_the_metadata_server_only_for_what_the_program_removed(tenant):
    tenant.system("bare", "v6e", nodePools=[tenant.add_pool("v6e:2x4:4")])
    run_with_each_start(tenant)

    before = metadata_requests(tenant)
    assert tenant.finished(tenant.run("bare", WITHOUT_A_VARIABLE, start="Fresh"))["phase"] == "Succeeded"
    asked = set(metadata_requests(tenant)[len(before) :])
    assert asked == {"GET /computeMetadata/v1/instance/attributes/tpu-env"}


def test_two_slices_do_not_ask_the_metadata_server(tenant):
    pools = [tenant.add_pool("v5e:2x2") for _ in range(2)]
    tenant.system("bare", "v5e", "2x2", slices=2, nodePools=pools)
    run_with_each_start(tenant)
