"""The Python client against the real API server and operator."""

import random

import pytest

import tpusystem
from tests.cluster.client.stepping import stepped_client
from tests.cluster.tenant import PATIENCE
from tpusystem.client.errors import (
    ClusterWarning,
    Conflict,
    NotFound,
    NotInstalled,
    RunFailed,
    SystemFailed,
    WaitTimeout,
)
from tpusystem.client.kube.kinds import SYSTEMS
from tpusystem.client.kube.watch import watch
from tpusystem.client.systems import waiting
from tpusystem_cli.follow import queue_wait, run_output

NO_SUCH_POOL = ["no-such-pool"]


@pytest.fixture
def client(tenant):
    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as connected:
        yield connected


def without_nodes(tenant, client, name="waiting"):
    tenant.system(name, nodePools=NO_SUCH_POOL)
    return client.systems.get(name)


def test_a_system_lives_for_its_with_block(tenant, client, tmp_path):
    pool = tenant.add_pool("v5e:2x2")
    generator = random.Random(0)
    for number in range(400):
        (tmp_path / f"module{number}.py").write_text(f"# {generator.randbytes(13_000).hex()}\n")
    (tmp_path / "main.sh").write_text("cat *.py | wc -c\n")

    with client.system("one", "v5e", "2x2", node_pools=[pool], timeout=PATIENCE) as topology:
        assert (topology.num_hosts, topology.mesh_shape) == (1, (2, 2, 1, 1))
        assert client.initialized_systems() == {"one": topology}

        first = client.run("one", "sh main.sh", directory=tmp_path)
        assert [line.text for line in first.output()] == [str(400 * 26_003)]
        (tmp_path / "main.sh").write_text("exit 3\n")
        second = client.run("one", "sh main.sh", directory=tmp_path)
        assert second.uploaded_bytes < first.uploaded_bytes / 10
        with pytest.raises(RunFailed):
            second.wait(PATIENCE)
        assert client.get_run("one").status().exit_code == 3

        epoch = tenant.ready("one")["epoch"]
        with pytest.warns(ClusterWarning, match="already initialized"):
            assert client.initialize_system("one", timeout=PATIENCE) == topology
        assert client.get_system("one").status.verified_epoch > epoch

        left_running = client.run("one", "sleep 600")
        left_queued = client.run("one", "true")
        tenant.wait("one", lambda status: status.get("activeRun", {}).get("name") == left_running.name)
        with pytest.raises(Conflict, match=left_running.name):
            client.shutdown_system("one")

    assert left_running.status().phase == left_queued.status().phase == "Cancelled"
    assert (client.initialized_systems(), tenant.pods("one")) == ({}, [])
    assert [line.text for line in first.output()] == ["10401200"]
    with pytest.raises(Conflict, match="has no workers"):
        client.check_system("one")


def test_a_with_block_leaves_the_runs_of_others_and_their_system_alone(tenant, client):
    pool = tenant.add_pool("v5e:2x2")
    endless = {"command": ["sleep", "600"], "gracePeriodSeconds": 0}

    def start_theirs_at_the_last_moment(method, url):
        if method == "PATCH" and SYSTEMS.plural in url and not tenant.list("tpur"):
            tenant.run("one", name="theirs", **endless)
            tenant.wait("one", lambda status: "activeRun" in status)

    late = stepped_client(tenant, start_theirs_at_the_last_moment)
    with (
        pytest.warns(ClusterWarning, match="not shut down.*theirs"),
        late.system("one", "v5e", "2x2", node_pools=[pool], timeout=PATIENCE),
    ):
        pass
    with pytest.warns(ClusterWarning), pytest.raises(WaitTimeout), client.system("one", timeout=0.2):
        pass

    theirs = tenant.get("tpur", "theirs")
    assert (theirs["spec"]["cancel"], theirs["status"]["phase"], theirs["status"]["attempt"]) == (
        False,
        "Running",
        1,
    )
    assert client.get_system("one").spec.state == "Initialized"

    tenant.edit("theirs", "tpur", cancel=True)
    with pytest.warns(ClusterWarning), client.system("one", timeout=PATIENCE):
        own = client.run("one", "sleep 600", grace_period_seconds=0)
        behind = tenant.run("one", command=["true"])

    assert own.wait(PATIENCE, check=False).phase == "Cancelled"
    assert tenant.finished(behind)["phase"] == "Succeeded"


def test_output_comes_once_and_whole_through_a_restart_of_the_api_server(tenant, client):
    client.initialize_system("one", "v5e", "2x2", node_pools=[tenant.add_pool("v5e:2x2")], timeout=PATIENCE)
    run = client.run("one", ["sh", "-c", "i=0; while :; do echo $i; i=$((i+1)); sleep 0.02; done"])
    output = run.output()
    seen = [next(output).text for _ in range(10)]

    tenant.sandbox.stop_api_server()
    tenant.sandbox.start_api_server()
    run.cancel()
    seen += (line.text for line in output if not line.is_error)

    assert seen == [str(number) for number in range(len(seen))]
    assert seen == [line.text for line in run.output(follow=False) if not line.is_error]


def test_a_timeout_says_what_was_waited_for_and_leaves_no_claim_behind(tenant, client):
    without_nodes(tenant, client)
    tenant.wait("waiting", lambda status: status["phase"] == "Pending")

    with pytest.raises(WaitTimeout, match=r"to be ready\. Pending: 0 of 2 hosts are placed"):
        client.systems.wait_until_ready(client.systems.get("waiting"), 0.2, None)
    with (
        pytest.warns(ClusterWarning, match="never initialized"),
        pytest.raises(WaitTimeout),
        client.system("waiting", timeout=0.2),
    ):
        pass

    assert tenant.status("waiting")["phase"] == "Shutdown"


def test_a_wait_names_a_silent_operator_only_after_some_seconds(tenant, client, monkeypatch):
    said = []
    monkeypatch.setattr(waiting, "UNSEEN_SECONDS", PATIENCE)
    unseen = client.systems.create("down", {"accelerator": "v4-8", "state": "Shutdown"})

    client.systems.wait_until_shut_down(unseen, None, said.append)
    assert waiting.UNSEEN not in said

    monkeypatch.setattr(waiting, "UNSEEN_SECONDS", 0)
    client.systems.wait_until_shut_down(unseen, None, said.append)
    assert said.count(waiting.UNSEEN) == 1


def test_following_a_run_is_as_slow_to_name_a_silent_operator(client, monkeypatch, capsys):
    monkeypatch.setattr(queue_wait, "UNSEEN_SECONDS", PATIENCE)
    monkeypatch.setattr(queue_wait, "_NOTICEABLE_WAIT_SECONDS", 0)
    client.systems.create("down", {"accelerator": "v4-8", "state": "Shutdown"})

    run_output.RunOutput(client.run("down", "true", cancel=True), workers=None).show()

    assert waiting.UNSEEN not in capsys.readouterr().err


def test_a_stalled_system_ends_the_wait(tenant, client):
    tenant.system("odd", topology="3x3")

    with pytest.raises(SystemFailed, match="nearest shapes"):
        client.systems.wait_until_ready(client.systems.get("odd"), PATIENCE, None)


def test_a_watch_ends_when_its_resource_is_deleted(tenant, client):
    states = watch(client.server, SYSTEMS, without_nodes(tenant, client), PATIENCE)
    client.systems.delete("waiting")

    with pytest.raises(NotFound, match="waiting was deleted"):
        list(states)


def test_a_missing_crd_is_told_from_a_missing_resource(client):
    with pytest.raises(NotInstalled):
        client.server.get(f"/apis/tpusystem.dev/v9/namespaces/{client.namespace}/tpusystems/x")
    with pytest.raises(NotFound, match="no TPUSystem x"):
        client.get_system("x")
