from tests.cluster.tenant import workers

PROGRAM = """
import os, jax, tpusystem
context = tpusystem.initialize()
hosts = context.topology.hosts
slices = [{hosts[device.process_index].slice_index for device in row} for row in context.mesh().devices]
assert all(len(one) == 1 for one in slices) and set().union(*slices) == {0, 1}
names = ["MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID", "TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES"]
print("rank", jax.process_index(), "of", jax.process_count(), *(os.environ[name] for name in names))
"""


def test_two_slices_form_one_world_and_losing_one_moves_only_that_one(tenant):
    for pool in ("one", "two", "three"):
        tenant.add_pool("v5e:2x4", pool)
    tenant.system("wide", slices=2, replication={"coresPerReplica": 8})
    tenant.system("younger", slices=2)

    before = tenant.ready("wide")
    assert (before["topology"]["hosts"], before["topology"]["meshShape"]) == (4, [2, 4, 1, 1])
    assert sorted(worker["processIndex"] for worker in workers(before)) == [0, 1, 2, 3]
    assert not any("nodePools" in entry for entry in tenant.status("younger")["slices"])
    status = tenant.finished(tenant.run("wide", PROGRAM, start="Warm"))
    assert status["phase"] == "Succeeded", status
    addresses = ",".join(worker["address"] for worker in before["slices"][1]["workers"])
    assert f"rank 2 of 4 2 1 0 {addresses}\n" in tenant.output("wide")

    before = tenant.ready("wide")
    tenant.remove_pool(before["slices"][0]["nodePools"][0])

    after = tenant.ready("wide", after_epoch=before["epoch"])
    pods = [[worker["pod"] for worker in entry["workers"]] for entry in (*before["slices"], *after["slices"])]
    assert pods[1] == pods[3]
    assert not set(pods[0]) & set(pods[2])
    assert tenant.status("younger")["phase"] == "Pending"
