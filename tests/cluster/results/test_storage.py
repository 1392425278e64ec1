import json

from tests.cluster.tenant import condition, until

CHECKPOINTING = """
import os, sys
import jax, numpy as np, orbax.checkpoint as ocp

jax.distributed.initialize()
rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("x",)), jax.P("x"))
whole = np.arange(32.0, dtype=np.float32).reshape(8, 4)
state = {"w": jax.make_array_from_callback(whole.shape, rows, whole.__getitem__)}
with ocp.CheckpointManager(os.environ["TPUSYSTEM_OUTPUT_DIR"]) as manager:
    if manager.latest_step() is None:
        manager.save(7, args=ocp.args.StandardSave(state))
        manager.wait_until_finished()
        sys.exit(3)
    like = jax.tree.map(ocp.utils.to_shape_dtype_struct, state)
    restored = manager.restore(7, args=ocp.args.StandardRestore(like))["w"]
for shard in restored.addressable_shards:
    np.testing.assert_array_equal(shard.data, whole[shard.index])
print("restored", len(restored.addressable_shards), "shards")
"""
WRITING = 'echo "$WORD" > "$TPUSYSTEM_OUTPUT_DIR/$WORD"; ls "$TPUSYSTEM_OUTPUT_DIR"'


def claim(tenant):
    return tenant.get("pvc", "tpusystem-runs")


def test_the_default_namespace_has_storage(sandbox):
    found = json.loads(sandbox.kubectl("get", "pvc", "tpusystem-runs", "-n", "default", "-o", "json").stdout)

    assert (found["status"]["phase"], found["status"]["accessModes"]) == ("Bound", ["ReadWriteMany"])


def test_orbax_saves_and_restores_on_two_hosts_and_the_checkpoint_outlasts_the_system(tenant, tmp_path):
    created = tenant.tpu("storage", "create", "--bucket", f"gs://{tenant.namespace}/runs")
    assert "simulated" in created.stdout
    tenant.add_pool("v5e:2x4")
    tenant.system("demo")

    status = tenant.finished(tenant.run("demo", CHECKPOINTING, name="train", maxRestarts=1))

    assert (status["phase"], status["attempt"]) == ("Succeeded", 2), tenant.output("demo")
    tenant.kubectl("delete", "tpus", "demo")
    until(lambda: not tenant.pods("demo"))
    logs = tenant.tpu("logs", "train", "--workers", "all")
    bucket = tenant.sandbox.directory / "volumes" / "buckets" / tenant.namespace
    assert len(list(bucket.glob("runs/train-*/worker-*/attempt-*/*.log"))) == 4
    assert logs.stdout.count("restored 4 shards") == 2, logs.stderr
    tenant.tpu("cp", "train:7", str(tmp_path / "7"))
    assert (tmp_path / "7" / "_CHECKPOINT_METADATA").is_file()


def test_two_systems_and_a_reused_name_keep_their_files_apart_and_a_deleted_claim_is_named(tenant):
    folder = tenant.add_storage()
    for system in "ab":
        tenant.add_pool("v5e:2x2")
        tenant.system(system, topology="2x2")

    for system, name, word in [("a", "train", "first"), ("b", "other", "second"), ("a", "train", "third")]:
        tenant.kubectl("delete", "tpur", name, "--ignore-not-found")
        run = tenant.run(
            system, name=name, command=["sh", "-c", WRITING], env=[{"name": "WORD", "value": word}]
        )
        assert tenant.finished(run)["phase"] == "Succeeded"

    outputs = sorted([path.name for path in output.iterdir()] for output in folder.glob("*/output"))
    assert outputs == [["first"], ["second"], ["third"]]

    pods = tenant.pod_uids("a")
    tenant.kubectl("delete", "pvc", "tpusystem-runs", "--wait=false")
    tenant.system("c", topology="2x2")
    stalled = tenant.wait("c", lambda status: condition(status, "Ready")["reason"] == "StorageNotReady")
    assert "is being deleted" in condition(stalled, "Ready")["message"]
    assert tenant.pod_uids("a") == pods

    tenant.kubectl("delete", "tpus", "a", "b")
    assert "claim" not in tenant.ready("c")["pods"]
    gone = tenant.tpu("cp", "other:second", "-", check=False)
    assert gone.returncode == 1 and "tpusystem-runs" in gone.stderr
    until(lambda: not folder.exists())


def test_storage_is_created_from_a_class_once_and_never_over_another(tenant):
    def create(*options):
        return tenant.tpu("storage", "create", *options, check=False)

    missing = create("--storage-class", "standard-rwx")
    assert missing.returncode == 1 and "Choose from sandbox" in missing.stderr
    assert not tenant.list("pvc")
    assert "storage create" in tenant.tpu("doctor", check=False).stdout

    made = create("--storage-class", "sandbox", "--size", "10Gi")
    assert made.returncode == 0 and "simulated" in made.stdout, made.stderr
    before = claim(tenant)
    volume = tenant.sandbox.directory / "volumes" / before["spec"]["volumeName"]
    assert (before["status"]["phase"], volume.stat().st_mode & 0o777) == ("Bound", 0o777)

    assert create("--storage-class", "sandbox", "--size", "10240Mi").returncode == 0
    other = create("--bucket", "my-bucket")
    assert other.returncode == 1 and "already keeps its runs on 10Gi" in other.stderr
    assert claim(tenant)["metadata"]["uid"] == before["metadata"]["uid"]
    until(lambda: not tenant.list("pods"))
    assert "keep runs on 10Gi of the storage class sandbox" in tenant.tpu("doctor", check=False).stdout


def test_a_volume_that_does_not_come_is_named_with_the_way_out(tenant):
    name = tenant.namespace
    slow = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "example.com/absent"}
    tenant.apply(slow | {"metadata": {"name": name}})
    try:
        waited = tenant.tpu("storage", "create", "--storage-class", name, "--timeout", "1", check=False)
        tenant.add_pool("v5e:2x2")
        tenant.system("demo", topology="2x2")
        status = tenant.wait("demo", lambda status: "unbound" in condition(status, "Ready")["message"])
    finally:
        tenant.kubectl("delete", "storageclass", name)

    assert waited.returncode == 1 and "kubectl delete pvc tpusystem-runs" in waited.stderr
    assert (status["phase"], condition(status, "Ready")["reason"]) == ("Pending", "StorageNotReady")
    tenant.kubectl("delete", "pvc", "tpusystem-runs")
    assert "claim" not in tenant.ready("demo")["pods"]


def test_a_bucket_can_be_claimed_again_and_a_failure_leaves_nothing_behind(tenant, tmp_path):
    def volumes():
        return [one for one in tenant.list("pv") if tenant.namespace in one["metadata"]["name"]]

    command = ["storage", "create", "--bucket", "my-bucket"]
    nowhere = tenant.tpu(*command, "-n", f"{tenant.namespace}-no", check=False)
    assert "There is no namespace" in nowhere.stderr
    member = tenant.kubeconfig_for(tmp_path, "edit")
    assert "--dry-run" in tenant.tpu(*command, "--kubeconfig", str(member), check=False).stderr
    until(lambda: not volumes())
    assert not tenant.list("pvc")

    tenant.kubectl("apply", "-f", "-", input=tenant.tpu(*command, "--dry-run").stdout)
    until(lambda: claim(tenant)["status"]["phase"] == "Bound")
    tenant.kubectl("delete", "pvc", "tpusystem-runs")
    tenant.tpu(*command)

    assert (claim(tenant)["status"]["phase"], len(volumes())) == ("Bound", 1)
