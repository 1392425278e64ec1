import asyncio
import base64
import contextlib
import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import replicas
from tests.cluster.tenant import until, workers
from tpusystem.model import archive, labels, wire
from tpusystem_agent.supervisor.operator_client.connection import MountedCredentials, OperatorConnection

# Older than any real report, so it is heard and changes nothing.
STALE_REPORT = json.dumps({"boot": "0"})


class Caller:
    def __init__(self, tenant, system):
        self.tenant = tenant
        self.pods = [tenant.get("pod", worker["pod"])["metadata"] for worker in workers(tenant.ready(system))]
        [published] = [entry for entry in tenant.list("configmaps") if "endpoint" in entry.get("data", {})]
        self.authority = published["data"]["ca.crt"]
        self.tls = ssl.create_default_context(cadata=self.authority)
        self.tls.check_hostname = False

    def token(self, pod, audience=wire.AUDIENCE, tenant=None):
        binding = ["--bound-object-kind=Pod", f"--bound-object-name={pod['name']}"] if pod else []
        return (
            (tenant or self.tenant)
            .kubectl("create", "token", "default", f"--audience={audience}", *binding)
            .stdout.strip()
        )

    def connect(self, replica=None):
        sandbox = self.tenant.sandbox
        address = replicas.address_of(sandbox, replica or replicas.leader(sandbox))
        return http.client.HTTPSConnection(address, 8443, context=self.tls, timeout=30)

    def post(self, token, body=STALE_REPORT, connection=None):
        connection = connection or self.connect()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("POST", wire.REPORT_PATH.format(pod=self.pods[0]["uid"]), body, headers)
        response = connection.getresponse()
        response.read()
        return response


@pytest.fixture(scope="module")
def caller(module_tenant):
    module_tenant.add_pool("v6e:2x4")
    module_tenant.system("guarded", "v6e")
    return Caller(module_tenant, "guarded")


def test_only_the_pods_own_token_is_accepted(caller):
    own, other = caller.pods

    assert caller.post(caller.token(own)).status == 204
    assert caller.post(None).status == 401
    assert caller.post("not.a.token").status == 401
    assert caller.post(caller.token(other)).status == 403
    assert caller.post(caller.token(None)).status == 401
    assert caller.post(caller.token(own, audience="someone-else")).status == 401


@pytest.mark.parametrize("name", ["guarded", "../../{victim}/configmaps/guarded", "../../../pods?x="])
def test_a_pod_with_a_forged_owner_is_given_nothing(caller, tenant, name):
    victim, chunk = caller.tenant, b"private code"
    digest = archive.digest_of(chunk)
    data = {"binaryData": {archive.CHUNK_KEY: base64.b64encode(chunk).decode()}}
    victim.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": labels.chunk_name("guarded", digest)}}
        | data
    )
    owner = {"apiVersion": "tpusystem.dev/v1alpha1", "kind": "TPUSystem", "controller": True}
    owner |= {
        "name": name.format(victim=victim.namespace),
        "uid": victim.get("tpus", "guarded")["metadata"]["uid"],
    }
    metadata = {"name": "forged", "labels": {labels.SYSTEM: "guarded"}, "ownerReferences": [owner]}
    spec = {"containers": [{"name": "worker", "image": "any"}], "schedulingGates": [{"name": "a.b/never"}]}
    # This keeps the garbage collector from taking the pod away first.
    metadata["finalizers"] = ["a.b/kept"]
    tenant.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    forged = tenant.get("pod", "forged")["metadata"]

    def fetch(pod, token):
        connection = caller.connect()
        path = wire.CHUNK_PATH.format(pod=pod["uid"], digest=digest)
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status

    try:
        assert fetch(caller.pods[0], caller.token(caller.pods[0])) == 200
        assert fetch(forged, caller.token(forged, tenant=tenant)) == 403
    finally:
        tenant.kubectl("patch", "pod", "forged", "--type=merge", "-p", '{"metadata": {"finalizers": null}}')


def test_a_silent_connection_is_closed_but_not_one_that_is_between_requests(caller):
    token, busy, silent = caller.token(caller.pods[0]), caller.connect(), caller.connect()
    caller.post(token, connection=busy)
    silent.connect()
    silent.sock.settimeout(0.3)

    def silent_one_is_closed():
        assert caller.post(token, connection=busy).status == 204
        with contextlib.suppress(TimeoutError):
            return silent.sock.recv(1) == b""

    until(silent_one_is_closed)

    assert caller.post(token, connection=busy).status == 204


def test_an_agent_takes_up_a_renewed_token_without_restarting(caller, tmp_path):
    other, own = caller.pods
    leader = replicas.address_of(caller.tenant.sandbox, replicas.leader(caller.tenant.sandbox))
    (tmp_path / "endpoint").write_text(f"https://{leader}:8443")
    (tmp_path / "ca.crt").write_text(caller.authority)

    async def answers():
        connection, statuses = await OperatorConnection.open(MountedCredentials(tmp_path)), []
        for pod in (own, own, other):
            (tmp_path / "token").write_text(caller.token(pod))
            connection.begin_post(wire.REPORT_PATH.format(pod=own["uid"]), STALE_REPORT.encode())
            connection.end_post()
            statuses.append((await connection.response()).status)
        connection.close()
        return statuses

    # The last answer shows that it is the file's present token that gets sent.
    assert asyncio.run(answers()) == [204, 204, 403]


def test_the_api_server_does_not_accept_an_agents_token(caller):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
    review["spec"] = {"token": caller.token(caller.pods[0])}

    answer = caller.tenant.kubectl("create", "-f", "-", "-o", "json", input=json.dumps(review))

    assert not json.loads(answer.stdout)["status"].get("authenticated")


def test_the_standby_sends_agents_on_to_the_leader(caller):
    sandbox = caller.tenant.sandbox
    leader = replicas.leader(sandbox)
    [standby] = replicas.operator_pods(sandbox).keys() - {leader}

    response = caller.post(None, connection=caller.connect(standby))

    assert response.status == 307
    assert response.headers["Location"].startswith(f"https://{replicas.address_of(sandbox, leader)}:8443/")
    assert replicas.metrics(sandbox, standby)["tpusystem_leader"] == 0


def test_malformed_and_oversized_reports_are_refused(caller):
    token = caller.token(caller.pods[0])
    malformed = [
        "",
        "{",
        "[" * 50_000,
        '{"boot": 5}',
        '{"boot": "0", "epoch": 1e40}',
        '{"boot": "\\u001b[2J"}',
    ]
    assert [caller.post(token, body).status for body in malformed] == [400] * len(malformed)
    assert caller.post(token, "x" * (wire.REPORT_BYTES + 1)).status == 413
    assert caller.post(token, iter([b"x" * wire.REPORT_BYTES] * 2)).status == 413


def test_a_flood_is_refused_and_other_systems_go_on(caller, tenant):
    token = caller.token(caller.pods[0])
    caller.post(token)
    memory = replicas.metrics(tenant.sandbox)["process_resident_memory_bytes"]
    tenant.add_pool("v5e:2x2", nodes=1)

    def flood(connection):
        return {caller.post(token, connection=connection).status for _ in range(1000)}

    with ThreadPoolExecutor() as threads:
        floods = threads.map(flood, [caller.connect() for _ in range(3)])
        tenant.system("bystander", topology="2x2")
        tenant.ready("bystander")
        assert set().union(*floods) == {204, 429}

    assert replicas.metrics(tenant.sandbox)["process_resident_memory_bytes"] < memory + (32 << 20)
    assert caller.tenant.ready("guarded")["epoch"] == 1


def test_metrics_describe_the_system(caller):
    status, namespace = caller.tenant.ready("guarded"), caller.tenant.namespace
    system = f'namespace="{namespace}",system="guarded"'

    metrics = replicas.metrics(caller.tenant.sandbox)

    assert metrics[f"tpusystem_chips_held{{{system}}}"] == metrics[f"tpusystem_chips_idle{{{system}}}"] == 8
    assert metrics[f"tpusystem_agents_connected{{{system}}}"] == 2
    assert metrics[f'tpusystem_check_passed{{check="Matmul",{system}}}'] == 1
    assert metrics['tpusystem_systems{phase="Ready"}'] >= 1
    assert metrics["tpusystem_initialize_seconds_count"] >= 1
    assert any(f'coordinator="{status["coordinator"]}"' in name for name in metrics)
