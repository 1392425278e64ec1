from tests.cluster.tenant import until

# It fails at its first start, so that the kubelet starts it again.
SCRIPT = """
echo "found [$(cat /tmp/tpu_logs/* 2>/dev/null)]"
test -e /tmp/tpu_logs/$HOSTNAME || { echo $HOSTNAME > /tmp/tpu_logs/$HOSTNAME; exit 1; }
"""


def last_output(tenant, name, pool):
    container = {"name": "main", "image": "python", "command": ["sh", "-c", SCRIPT]}
    spec = {
        "containers": [container | {"resources": {"limits": {"google.com/tpu": 4}}}],
        "nodeName": tenant.pools[pool][0],
        "restartPolicy": "OnFailure",
    }
    tenant.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    until(lambda: tenant.status(name, "pod")["phase"] == "Succeeded", lambda: tenant.status(name, "pod"))
    return tenant.kubectl("logs", name).stdout


def test_the_log_folder_outlasts_a_container_and_is_emptied_for_a_new_pod(tenant):
    pool = tenant.add_pool("v5e:2x2")

    assert last_output(tenant, "first", pool) == "found [first]\n"
    assert last_output(tenant, "second", pool) == "found [second]\n"
