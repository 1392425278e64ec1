"""Explores the same histories on cubes, where Slices also fail, lag, are refused and get deleted."""

import re
from collections import Counter

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from tests.operator import test_state_machine as usual
from tpusystem.model import cubes
from tpusystem_operator import unwanted_slices
from tpusystem_operator.decisions.pods import slice_claims

PODS_FIRST = "pods are gone before their Slice is"
NO_LEAK = "no Slice is left over"


class OnCubes(usual.Cluster):
    """Each cube has only two hosts, so that it holds one slice, as each pool does."""

    shape, dynamic_slicing = {"accelerator": "tpu7x", "topology": "2x2x2"}, True

    def __init__(self):
        super().__init__()
        self.deleted_under_pods, self.was_restored = [], False

    def add_pool(self, name):
        self.world.add_cube(name, hosts=2)
        if self.watch_deletions not in self.world.api.admission:
            self.world.api.admission.append(self.watch_deletions)

    def watch_deletions(self, verb, plural, raw):
        if (verb, plural) == ("DELETE", "slices"):
            for pod in self.world.api.objects["pods"].values():
                node = self.world.nodes.get(pod["spec"].get("nodeName"))
                is_in_it = pod["spec"].get("nodeSelector", {}).get(cubes.SLICE) == raw["metadata"]["name"]
                if is_in_it and node and node.ready and pod["metadata"]["uid"] in self.world.agents:
                    self.deleted_under_pods.append(pod["metadata"]["name"])

    @rule(
        cube=st.sampled_from(usual.POOLS),
        state=st.sampled_from([cubes.UNHEALTHY, cubes.DEGRADED, cubes.HEALTHY]),
    )
    def a_cubes_health_changes(self, cube, state):
        self.world.set_health(cube, state)

    @rule(choice=usual.choices)
    def somebody_deletes_a_slice(self, choice):
        for name in usual.pick(self.world.slices, choice):
            self.world.api.delete_slice(self.world.raw("slices", name))

    @rule(steps=st.integers(1, 4), crash_after=st.none() | st.integers(0, 3), loses_answer=st.booleans())
    def the_watch_of_slices_lags(self, steps, crash_after, loses_answer):
        world = self.world
        world.slices_lag, world.api.loses_last_answer = True, loses_answer
        for _ in range(steps):
            world.step(1)
            self.safety()
        world.slices_lag = False
        world.operate(crash_after=crash_after)

    @rule(verb=st.sampled_from(["POST", "DELETE"]), code=st.sampled_from([403, 500]))
    def slices_are_refused_or_taken_again(self, verb, code):
        if end := self.refusals.pop(("slices", verb), None):
            end()
        else:
            self.refusals["slices", verb] = self.world.refuse(verb, "slices", status=code)
            self.has_refused = True

    def is_untroubled(self, name):
        slices = [self.world.slices.get(one.name) for one in self.world.status(name).dynamic_slices]
        health = {node.labels[cubes.state_label("2x2x2")] for node in self.world.nodes.values()}
        are_active = all(one and one.is_active and not one.is_deleted for one in slices)
        return super().is_untroubled(name) and are_active and cubes.UNHEALTHY not in health

    @invariant()
    def safety(self):
        super().safety()
        self.broken = True
        assert not self.deleted_under_pods, PODS_FIRST
        # A status from the past asks for a Slice from the past.
        self.was_restored |= bool(self.restored)
        if not self.was_restored:
            made = {
                (raw["metadata"]["name"], raw["metadata"]["uid"])
                for raw, _ in self.world.api.events["slices"]
            }
            assert len(made) == len(dict(made)), "no Slice is formed twice"
            held = Counter(part for one in self.world.slices.values() for part in one.partitions)
            assert max(held.values(), default=1) == 1, "no partition is in two Slices"
        self.broken = False

    def mend(self, node):
        super().mend(node)
        self.world.set_health(self.world.nodes[node].pool, cubes.HEALTHY)

    def teardown(self):
        super().teardown()
        if getattr(self, "broken", True) or usual.SYSTEMS[0] not in self.world.systems:
            return
        world = self.world
        claimed = {one.name for name in usual.SYSTEMS for one in world.status(name).dynamic_slices}
        assert world.slices.keys() == claimed, NO_LEAK
        for name in usual.SYSTEMS:
            world.delete_system(name)
        assert not world.operate(crash_after=1).after(60).slices, NO_LEAK
        assert not self.deleted_under_pods, PODS_FIRST


@pytest.mark.slow
@pytest.mark.parametrize("histories", [15, pytest.param(usual.EXAMPLES, marks=pytest.mark.long)])
def test_the_invariants_hold(histories):
    usual.explore(histories, machine=OnCubes)


BUGS = {
    PODS_FIRST: (
        unwanted_slices,
        "without_pods",
        lambda slices, *_: [one for one in slices if not one.is_deleted],
    ),
    NO_LEAK: (slice_claims, "to_delete", lambda draft: []),
}


@pytest.mark.long
@pytest.mark.parametrize("broken_promise", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, broken_promise):
    monkeypatch.setattr(*BUGS[broken_promise])

    broken = (usual.first_broken_promise(seed, OnCubes) for seed in range(20))
    assert any(re.match(broken_promise, promise) for promise in broken)
