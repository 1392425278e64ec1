import pytest
import yaml

from tests.chart.rendering import CHART, EVERYTHING, documents, of_kind, only, render, template
from tests.environments import ROOT, program, run
from tpusystem.model import wire


def test_the_chart_passes_helms_lint():
    run(program("helm"), "lint", "--strict", CHART)


def test_every_render_gives_the_same_bytes():
    assert len({template(EVERYTHING).stdout for _ in range(3)}) == 1


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"image": {"repository": ""}}, "/image/repository"),
        ({"watchNamespaces": "red"}, "/watchNamespaces"),
        ({"watchNamespaces": ["red", "red"]}, "/watchNamespaces"),
        ({"watchNamespaces": ["Red Team"]}, "/watchNamespaces/0"),
        ({"logging": {"level": "verbose"}}, "/logging/level"),
        ({"endpoint": {"port": 443}}, "/endpoint/port"),
        ({"defaults": {"idleShutdownSeconds": -1}}, "/defaults/idleShutdownSeconds"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    refusal = template(values, check=False)

    assert refusal.returncode
    assert named in refusal.stderr


def test_the_charts_reference_lists_every_value():
    page = (ROOT / "docs/reference/chart.md").read_text()

    values = yaml.safe_load((CHART / "values.yaml").read_text())

    assert [name for name in values if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    ("values", "image"),
    [
        ({"image": {"repository": "host:5000/a/operator", "tag": "7"}}, "host:5000/a/tpusystem-worker:7"),
        ({"image": {"repository": "host/operator"}, "defaults": {"workerImage": "mine"}}, "mine"),
    ],
)
def test_the_worker_image_follows_the_operators_unless_it_is_given(values, image):
    assert f'"--worker-image={image}"' in template(values).stdout


def test_optional_objects_appear_only_when_asked_for():
    added = {one["kind"] for one in render(EVERYTHING)} - {one["kind"] for one in render()}

    assert added == {"NetworkPolicy", "PodMonitor", "PrometheusRule"}


@pytest.mark.parametrize("wanted", [True, False])
def test_the_operator_has_a_right_to_policies_only_if_it_makes_them(wanted):
    objects = render({"networkPolicy": {"forSystems": wanted}})

    rules = [rule for role in of_kind(objects, "ClusterRole") for rule in role["rules"]]
    (container,) = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert any("networkpolicies" in rule["resources"] for rule in rules) == wanted
    assert ("--no-network-policies" not in container["args"]) == wanted


def test_the_crds_are_the_generated_ones_and_can_be_left_out():
    generated = [yaml.safe_load(path.read_text())["spec"] for path in sorted((ROOT / "crds").glob("*.yaml"))]

    assert [crd["spec"] for crd in of_kind(render(), "CustomResourceDefinition")] == generated
    assert not of_kind(render({"crds": {"install": False}}), "CustomResourceDefinition")


def test_a_lone_replica_has_no_disruption_budget():
    assert only(render(), "PodDisruptionBudget")["spec"]["maxUnavailable"] == 1
    assert not of_kind(render({"replicas": 1}), "PodDisruptionBudget")


def test_scheduling_values_reach_the_pod():
    values = {
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
    }

    pod = only(render(values), "Deployment")["spec"]["template"]["spec"]

    assert {name: pod[name] for name in values} == values


def test_an_idle_time_of_zero_is_not_taken_for_none():
    pod = only(render({"defaults": {"idleShutdownSeconds": 0}}), "Deployment")["spec"]["template"]["spec"]

    assert "--idle-shutdown-seconds=0" in pod["containers"][0]["args"]


def test_the_longest_release_name_gives_valid_names():
    assert max(len(one["metadata"]["name"]) for one in render(EVERYTHING, release="r" * 53)) <= 63


def test_the_monitor_and_the_policy_fit_the_operators_pods():
    objects = render(EVERYTHING | {"endpoint": {"port": 9443}})
    pod = only(objects, "Deployment")["spec"]["template"]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    monitor, policy = only(objects, "PodMonitor")["spec"], only(objects, "NetworkPolicy")["spec"]

    for selector in (monitor["selector"], policy["podSelector"]):
        assert selector["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] in ports
    agents, metrics = policy["ingress"]
    assert (agents["ports"], metrics["ports"]) == ([{"port": 9443}], [{"port": ports["metrics"]}])
    assert agents["from"][0]["namespaceSelector"]["matchExpressions"][0]["values"] == ["red", "blue"]


def test_the_policy_for_workers_opens_the_operators_port_and_all_of_the_coordinators():
    (policy,) = documents((ROOT / "examples" / "network-policy.yaml").read_text())
    needed = range(wire.COORDINATOR_PORT, wire.COORDINATOR_PORT + wire.COORDINATOR_PORTS)

    def opened(direction):
        ports = [port for rule in policy["spec"][direction] for port in rule["ports"]]
        # Some providers ignore endPort.
        return {port["port"] for port in ports}

    assert opened("ingress") >= set(needed)
    assert opened("egress") >= {*needed, only(render(), "Service")["spec"]["ports"][0]["port"]}
