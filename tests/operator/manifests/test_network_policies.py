"""No network plugin is at hand, so `accepts` applies the rules that Kubernetes lays down for one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.operator.simulation.world import World, ready
from tpusystem.api.system import TPUSystem
from tpusystem_operator.manifests.network_policies import Policy, for_system
from tpusystem_operator.resolved_spec import resolve_spec

POLICIES = "networkpolicies"
NAME = "tpusystem-demo-ports"
SYSTEM, SLICE, WORKER = (f"tpusystem.dev/{key}" for key in ("system", "slice", "worker"))
STRANGER = {"app": "web"}


def selects(selector, labels):
    def holds(one):
        value = labels.get(one["key"])
        return {
            "In": value in one.get("values", ()),
            "NotIn": value not in one.get("values", ()),
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }[one["operator"]]

    equal = selector.get("matchLabels", {}).items() <= labels.items()
    return equal and all(map(holds, selector.get("matchExpressions", ())))


def accepts(specs, pod, peer, port, protocol="TCP", knows_ranges=True):
    def covers(one):
        first = one.get("port", port)
        last = one.get("endPort", first) if knows_ranges else first
        return one.get("protocol", "TCP") == protocol and first <= port <= last

    def allows(rule):
        is_from = "from" not in rule or any(selects(one["podSelector"], peer) for one in rule["from"])
        return is_from and ("ports" not in rule or any(map(covers, rule["ports"])))

    governing = [one for one in specs if "Ingress" in one["policyTypes"] and selects(one["podSelector"], pod)]
    return not governing or any(allows(rule) for one in governing for rule in one.get("ingress", ()))


def pod(slice_id=0, worker=0, system="demo", **more):
    return {SYSTEM: system, SLICE: str(slice_id), WORKER: str(worker), **more}


def theirs(selector, *ingress, kind="Ingress"):
    spec = {"podSelector": selector, "policyTypes": [kind], "ingress": list(ingress)}
    return {"metadata": {"name": "theirs", "namespace": "default"}, "spec": spec}


def ours(*others, **spec):
    spec = {"accelerator": "v5e", "topology": "4x4", **spec}
    system = TPUSystem.model_validate({"metadata": {"name": "demo"}, "spec": spec})
    resolved = resolve_spec(system)
    system = system.model_copy(update={"status": system.status.model_copy(update={"shape": resolved.size})})
    return for_system(system, resolved, map(Policy.of, others))["spec"]


def stored(world):
    return [raw["spec"] for raw in world.api.objects[POLICIES].values()]


@pytest.mark.parametrize(("slices", "between_slices"), [(1, []), (2, [8081])])
def test_only_the_systems_own_ports_are_closed_and_only_to_others(slices, between_slices):
    specs = [ours(slices=slices, spareSlices=1)]
    ports = [1, 80, *range(8000, 8600), 40000, 65535]

    for peer in (STRANGER, pod(system="another")):
        closed = [port for port in ports if not accepts(specs, pod(), peer, port)]
        assert closed == [*between_slices, 8471, *range(8482, 8498)]
    assert all(accepts(specs, pod(), pod(slices, 3), port, knows_ranges=False) for port in ports)
    assert accepts(specs, pod(), STRANGER, 8482, "UDP")


def test_metrics_and_declared_ports_are_open_on_a_plugin_that_knows_no_ranges():
    ports = [{"containerPort": 6006}, {"containerPort": 8482}, {"containerPort": "x"}, 5]
    specs = [ours(template={"spec": {"containers": [{"name": "worker", "ports": ports}]}})]

    found = [accepts(specs, pod(), STRANGER, port, knows_ranges=False) for port in (6006, 8431, 8482)]

    assert found == [True, True, False]


def test_another_policy_takes_over_only_the_pods_that_it_selects():
    others = [
        theirs({"matchLabels": {SYSTEM: "demo", WORKER: "0"}}, {"ports": [{"port": 6006}]}),
        theirs({"matchLabels": {"team": "a", "app": "web"}}),
        theirs({"matchLabels": {SYSTEM: "another"}}),
        theirs({}, kind="Egress"),
    ]
    selector = ours(*others, template={"metadata": {"labels": {"team": "a"}}})["podSelector"]

    assert [selects(selector, pod(0, worker, team="a")) for worker in range(4)] == [False, True, True, True]


KEYS = st.sampled_from([SYSTEM, SLICE, WORKER, "app"])
VALUES = st.sampled_from(["demo", "0", "1", "web"])
EXPRESSIONS = st.one_of(
    st.fixed_dictionaries({"key": KEYS, "operator": st.sampled_from(["Exists", "DoesNotExist"])}),
    st.fixed_dictionaries(
        {"key": KEYS, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(VALUES, min_size=1)}
    ),
)
SELECTORS = st.fixed_dictionaries(
    {
        "matchLabels": st.dictionaries(KEYS, VALUES, max_size=2),
        "matchExpressions": st.lists(EXPRESSIONS, max_size=2),
    }
)
RULES = st.lists(st.sampled_from([{"ports": [{"port": 80}]}, {"from": [{"podSelector": {}}]}]), max_size=1)


@given(st.lists(st.builds(lambda selector, rules: theirs(selector, *rules), SELECTORS, RULES), max_size=3))
def test_ours_opens_nothing_that_others_closed_and_closes_only_its_own_ports(others):
    before = [one["spec"] for one in others]
    after = [*before, ours(*others, slices=2)]

    for target in (pod(s, w, **more) for s in (0, 1) for w in (0, 1) for more in ({}, STRANGER)):
        for peer, port in [(STRANGER, 80), (STRANGER, 9000), (pod(1, 3), 8482), (pod(1, 3), 9000)]:
            assert accepts(after, target, peer, port) == accepts(before, target, peer, port)
        assert accepts(after, target, STRANGER, 8482) <= accepts(before, target, STRANGER, 8482)


def test_the_policy_precedes_the_pods_and_is_written_once():
    world = ready("2x4").after(100).restart_operator().after(100)

    writes = [path.split("/")[-2:] for method, path in world.api.requests if method in ("PATCH", "POST")]
    assert writes.count([POLICIES, NAME]) == 1
    assert writes[: writes.index([POLICIES, NAME])].count(["default", "pods"]) == 1, "the dry run"
    assert not accepts(stored(world), pod(), STRANGER, 8482)


def test_it_follows_a_default_deny_that_comes_and_goes_and_returns_when_deleted():
    world = ready("2x4")

    deny = world.api.store(POLICIES, theirs({}))
    assert not accepts(stored(world.settle()), pod(), STRANGER, 80)

    world.api.store(POLICIES, deny, deleted=True)
    assert [accepts(stored(world.settle()), pod(), STRANGER, port) for port in (80, 8482)] == [True, False]

    world.api.store(POLICIES, world.raw(POLICIES, NAME), deleted=True)
    assert not accepts(stored(world.settle()), pod(), STRANGER, 8482)


def test_a_refusal_is_told_once_and_stops_nothing():
    world = World()
    world.add_pool("a", topology="2x4")
    allow = world.refuse("PATCH", POLICIES)

    assert world.apply(topology="2x4").after(100).status().phase == "Ready"
    assert [event.reason.value for event in world.events].count("PortsOpen") == 1

    allow()
    assert world.after(40).raw(POLICIES, NAME)
