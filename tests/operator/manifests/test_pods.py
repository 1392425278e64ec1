import pytest

from tests.operator.simulation.neighbours import nested
from tests.operator.simulation.world import World
from tpusystem.api import buckets
from tpusystem.api.template import check_template
from tpusystem.model.errors import InvalidSpec
from tpusystem_operator.manifests import bundle


def pod_spec(**spec):
    world = World().add_pool("a").apply(**spec).step()
    return world.raw("pods", next(iter(world.pods())))["spec"]


def test_a_worker_asks_for_what_gke_requires():
    spec = pod_spec()

    assert spec["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
        "cloud.google.com/gke-tpu-topology": "4x4",
        "cloud.google.com/gke-nodepool": "a",
    }
    assert spec["tolerations"] == [{"key": "google.com/tpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert spec["containers"][0]["resources"] == {"limits": {"google.com/tpu": 4}}
    assert spec["automountServiceAccountToken"] is False


def test_the_users_own_privileges_and_shared_memory_replace_ours():
    worker = {
        "name": "worker",
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "own", "mountPath": "/dev/shm/"}],
        "resources": None,
    }
    spec = pod_spec(image="theirs", template={"spec": {"containers": [worker], "volumes": [{"name": "own"}]}})

    assert spec["containers"][0]["securityContext"] == {"privileged": True}
    assert "runAsNonRoot" not in spec["securityContext"]
    assert "tpusystem-shm" not in [volume["name"] for volume in spec["volumes"]]


def test_the_interpreters_name_stays_text():
    assert pod_spec(python="$(SECRET)")["containers"][0]["command"][0] == "$$(SECRET)"
    assert "$" not in bundle.BOOTSTRAP


@pytest.mark.parametrize(
    ("fields", "attribute"),
    [
        ({"hostNetwork": True, "serviceAccountName": "trainer"}, "true"),
        ({"hostNetwork": True}, None),
        ({"serviceAccountName": "trainer"}, None),
    ],
)
def test_on_the_hosts_network_a_bucket_is_mounted_as_the_account_that_the_template_names(fields, attribute):
    bucket = {"name": "data", "csi": {"driver": buckets.DRIVER, "volumeAttributes": {"bucketName": "data"}}}

    volumes = pod_spec(template={"spec": {"volumes": [bucket], **fields}})["volumes"]

    [mounted] = [volume["csi"] for volume in volumes if volume["name"] == "data"]
    assert mounted["volumeAttributes"].get("hostNetworkPodKSA") == attribute


def test_on_cubes_a_worker_selects_its_slice_and_gets_the_variables_that_its_template_does_not_set():
    own = worker(env=[{"name": "ENABLE_ICI_RESILIENCY", "value": "false"}])
    world = World(dynamic_slicing=True).add_cube("a")
    world.apply(accelerator="tpu7x", topology="4x4x4", template=own).settle()

    pod = world.raw("pods", next(iter(world.pods())))

    [formed] = world.slices
    assert pod["spec"]["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu7x",
        "cloud.google.com/gke-tpu-topology": "4x4x4",
        "cloud.google.com/gke-tpu-slice": formed,
    }
    assert pod["metadata"]["annotations"]["cloud.google.com/gke-tpu-slice-topology"] == "4x4x4"
    variables = [(one["name"], one.get("value")) for one in pod["spec"]["containers"][0]["env"]]
    assert ("TPU_TOPOLOGY_WRAP", "true,true,true") in variables
    assert [value for name, value in variables if name == "ENABLE_ICI_RESILIENCY"] == ["false"]


def test_on_an_ordinary_pool_the_topologys_variables_are_left_to_the_device_plugin():
    assert "TPU_TOPOLOGY" not in [variable["name"] for variable in pod_spec()["containers"][0]["env"]]


def worker(**fields):
    return {"spec": {"containers": [{"name": "worker", **fields}]}}


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ({"spec": {"restartPolicy": "Never"}}, "spec.template.spec.restartPolicy"),
        ({"spec": {"nodeSelector": {"cloud.google.com/gke-tpu-topology": "4x4"}}}, "Use spec.topology"),
        ({"metadata": {"labels": {"tpusystem.dev/worker": "0"}}}, "labels[tpusystem.dev/worker]"),
        (worker(command=["python"]), "containers[worker].command"),
        (worker(env=[{"name": "TPU_WORKER_ID"}]), "env[TPU_WORKER_ID]"),
        (worker(env=[{"name": "TPUSYSTEM_SIMULATED_CHIPS"}]), "env[TPUSYSTEM_SIMULATED_CHIPS]"),
        (worker(resources={"limits": {"google.com/tpu": 4}}), "resources[google.com/tpu]"),
        (worker(volumeMounts=[{"name": "x", "mountPath": "/var/run/tpusystem/agent"}]), "Mount it elsewhere"),
        ({"spec": {"containers": [{"name": "main"}]}}, "'main' in spec.template has no image"),
        ({"spec": {"initContainers": [{"name": "worker"}]}}, "'worker' in spec.template has no image"),
        ({"spec": {"tolerations": [{"key": "a"}] * 257}}, "may have 256"),
        ({"spec": {"tolerations": [{"key": ["a"]}]}}, "spec.template.spec.tolerations[0].key"),
        ({"spec": nested(5000)}, "nested over 32 levels"),
        ({"hostNetwork": True}, "go under spec.template.spec"),
        ({"spec": {"nodeSelector": {"cloud.google.com/gke-spot": True}}}, "Put True in quotes"),
        ({"spec": {"containers": {"name": "worker"}}}, "spec.template.spec.containers"),
    ],
)
def test_what_we_own_or_cannot_read_is_refused_by_name(template, named):
    with pytest.raises(InvalidSpec) as refusal:
        check_template(template)

    assert named in str(refusal.value)
