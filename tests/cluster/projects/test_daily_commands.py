import json
import subprocess

from tests.cluster.tenant import Tenant, until

COUNTS = "seq 200000; until test -e /tmp/go; do sleep 0.1; done; echo more"


def test_tail_status_and_the_views_over_all_namespaces(tenant, sandbox):
    tenant.add_pool("v5e:2x2")
    tenant.system("demo", topology="2x2")
    gone = tenant.run("demo", command=["sleep", "1"])
    tenant.finished(gone)
    tenant.run("demo", name="counts", command=["sh", "-c", COUNTS])
    until(lambda: tenant.tpu("logs", "counts", "--tail=2").stdout == "199999\n200000\n")
    tenant.run("demo", name="next", command=["true"])

    lines = tenant.tpu("status", "demo").stdout.splitlines()
    assert len(lines) <= 24 and "Waiting: next." in lines
    assert "WORKER" in tenant.tpu("status", "demo", "--all-workers").stdout
    with Tenant(sandbox) as other:
        other.run("missing", name="counts", command=["true"])
        rows = [line.split()[:2] for line in tenant.tpu("runs", "-A", "--all").stdout.splitlines()]
        assert [tenant.namespace, "counts"] in rows and [other.namespace, "counts"] in rows

    follower = subprocess.Popen(
        tenant.tpu_command("logs", "-f", "--tail=1", "counts"),
        env=sandbox.environment(),
        stdout=subprocess.PIPE,
        text=True,
    )
    assert follower.stdout.readline() == "200000\n"
    tenant.tpu("exec", "demo", "--", "touch", "/tmp/go")
    assert (follower.communicate()[0], follower.returncode) == ("more\n", 0)

    def hours(*words):
        return {
            row["name"]: row["running"]
            for row in json.loads(tenant.tpu("usage", *words, "-o", "json").stdout)["rows"]
        }

    tenant.finished("next")
    before = hours("--by=run")
    assert before[gone] > 4 / 3600 and "(deleted runs)" not in before
    assert abs(sum(before.values()) - hours("-A")[tenant.namespace]) < 1e-5
    assert hours("-A", "--by=run")[f"{tenant.namespace}/counts"] == before["counts"]


def test_a_pod_resolves_metadata_names_to_an_address_that_takes_no_connection(tenant):
    tenant.add_pool("v5e:2x2")
    tenant.system("demo", topology="2x2")
    tenant.ready("demo")
    names = "metadata", "metadata.google.internal", "metadata.google.internal."
    program = f"import socket; print(*set(map(socket.gethostbyname, {names})))"

    assert tenant.tpu("exec", "demo", "--", "python", "-c", program).stdout == "255.255.255.255\n"
