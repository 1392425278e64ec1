"""Whatever is in one object or one report, nothing raises past it, and another system carries on."""

import asyncio
import contextlib
import json
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.operator.simulation.endpoint import calling
from tests.operator.simulation.neighbours import nested
from tests.operator.simulation.world import ready
from tpusystem.model import wire
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator.facts import Key

pytestmark = pytest.mark.slow

words = st.text(max_size=8) | st.sampled_from(["name", "worker", "..", "a/b", "True", "\0", "9" * 5000])
numbers = st.integers(-2, 5) | st.sampled_from([2**31 - 1, 2**31, 10**30]) | st.floats()
anything = st.recursive(
    st.none() | st.booleans() | numbers | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
) | st.just(nested(600))
# Pure noise fails at the first field. A real object with a few parts exchanged reaches all the others.
mutations = st.lists(st.tuples(st.integers(0, 10_000), anything), min_size=1, max_size=3)

TEMPLATE = {
    "metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}},
    "spec": {
        "nodeSelector": {},
        "tolerations": [{"key": "k", "operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [
                        {"matchExpressions": [{"key": "k", "operator": "NotIn", "values": ["1"]}]}
                    ]
                }
            }
        },
        "containers": [{"name": "worker", "env": [{"name": "A"}], "volumeMounts": [], "resources": {}}],
        "securityContext": {},
    },
}
# The API server sets these itself.
IDENTITY = {("metadata",), *(("metadata", key) for key in ("name", "namespace", "uid", "resourceVersion"))}


def paths(value, path=()):
    yield path
    if len(path) < 12 and isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


def mutated(document, changes):
    def put(value, path, new):
        if not path:
            return new
        copy = value.copy()
        copy[path[0]] = put(value[path[0]], path[1:], new)
        return copy

    for choice, new in changes:
        open_paths = [path for path in paths(document) if path and path not in IDENTITY]
        document = put(document, open_paths[choice % len(open_paths)], new)
    return document


def two_systems():
    """`odd` is up in another namespace, with a run, and a pool is free."""
    world = ready("2x4", pools="abc").apply("odd", "other", topology="2x4", template=TEMPLATE)
    return world.submit("odd-run", "odd", "other", env=[{"name": "A"}], files={"a": "b"}).settle()


def assert_demo_carries_on(world):
    """Its passes and the cluster's placement must not raise. Those of `odd` may."""
    world.submit("train").apply("late", topology="2x4")
    for _ in range(12):
        world.run_processes()
        world.exchange()
        world.sync()
        world.operator.controller.place()
        with contextlib.suppress(Exception):
            world.operator.reconcile([Key("other", "odd")], place=False)
        world.operator.reconcile([Key("default", "demo"), Key("default", "late"), Key("other", "")])

    assert world.raw("tpuruns", "train")["status"]["phase"] == "Running"
    assert world.raw("tpusystems", "late")["status"]["slices"][0]["nodePools"]


@settings(max_examples=100)
@given(kind=st.sampled_from(["tpusystems", "tpuruns", "pods", "nodes"]), changes=mutations)
def test_an_object_with_anything_in_it_concerns_only_itself(kind, changes):
    world = two_systems()
    worker = world.workers("odd")[0]
    name = {"tpusystems": "odd", "tpuruns": "odd-run", "pods": worker.pod, "nodes": worker.node}[kind]

    world.api.store(kind, mutated(world.raw(kind, name), changes))

    assert_demo_carries_on(world)


@settings(max_examples=150)
@given(changes=mutations)
def test_any_template_is_either_used_or_named_as_the_mistake(changes):
    world = ready("2x4", pools="ab").apply(
        "odd", "other", topology="2x4", template=mutated(TEMPLATE, changes)
    )

    status = world.step().step().status("odd")

    assert status.holds("Stalled") != bool(status.pods)


async def post(world, pod, body):
    async with calling(world) as client:
        return (await client.post(wire.REPORT_PATH.format(pod=pod), data=body)).status


@settings(max_examples=100)
@given(
    body=anything.map(json.dumps) | st.binary(max_size=20),
    changes=st.none() | mutations,
    failed=st.booleans(),
)
@example(body="[" * 100_000, changes=None, failed=False)
def test_the_endpoint_takes_or_refuses_any_report_and_no_pass_fails_on_it(body, changes, failed):
    world = two_systems()
    agent = world.agent(0, "odd")
    agent.reachable = False
    if changes:
        fault = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave 5", "output", 1, "SIGINT", "Matmul")
        host = world.agent(0).worker.report.host
        report = replace(agent.worker.report, sequence=10**6, host=host, fault=fault if failed else None)
        body = json.dumps(mutated(json.loads(wire.encode(report)), changes))

    assert asyncio.run(post(world, agent.pod_uid, body)) in (200, 204, 400, 413)

    world.step(3).step(3).step(3)
    assert_demo_carries_on(world)
