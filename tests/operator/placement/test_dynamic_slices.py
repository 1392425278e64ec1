import math
import random
from collections import Counter

import pytest

from tests.operator.placement.cube_clusters import (
    HOSTS,
    cube,
    cube_of,
    demand,
    hosts_in,
    offers,
    partition,
    record,
)
from tests.operator.simulation.world import World
from tpusystem.model import cubes
from tpusystem.model.catalog import format_topology
from tpusystem.model.shape import resolve_shape
from tpusystem_operator.facts import Taint
from tpusystem_operator.hardware.suspicions import Suspicions, of_cube, of_node
from tpusystem_operator.placement.allocate import allocate
from tpusystem_operator.placement.inventory import Inventory


def partitions(offer):
    return [name for one in offer.slices for name in one.partitions]


def cubes_given(nodes, wanted, **cluster):
    return [cube_of(name) for name in partitions(offers(nodes, [wanted], **cluster)[wanted.uid])]


def test_every_shape_from_one_host_to_9216_chips_gets_exactly_its_hosts():
    inventory = Inventory([node for number in range(144) for node in cube(f"c{number}")], (), Suspicions(()))
    shapes = [
        sides for sides in resolve_shape("tpu7x", "2x2x1").generation.topologies() if math.prod(sides) >= 4
    ]
    assert (math.prod(shapes[0]), math.prod(shapes[-1])) == (4, 9216)

    for sides in shapes:
        topology, chips = format_topology(sides), math.prod(sides)
        [given] = allocate([demand(topology)], inventory, {})["demo"].slices

        assert len({host for name in given.partitions for host in hosts_in(name)}) * 4 == chips, topology
        kinds = [name.split("/")[1] for name in given.partitions]
        assert kinds == ([topology] if chips < 64 else ["4x4x4"] * (chips // 64)), topology
        assert set(given.pools) == set(map(cube_of, given.partitions))


@pytest.mark.parametrize("topology", ["2x2x1", "2x2x2", "2x2x4", "2x4x4"])
def test_a_small_slice_goes_to_a_broken_or_partly_used_cube_first(topology):
    wanted = demand(topology)

    assert cubes_given(cube("a") + cube("b", broken=[0]), wanted) == ["b"]
    assert cubes_given(cube("a") + cube("b"), wanted, in_slices=[partition("b", "2x2x1")]) == ["b"]
    assert cubes_given(cube("a") + cube("b"), wanted, occupied={"b-0"}) == ["b"]
    assert cubes_given(cube("a") + cube("b")[1:], wanted) == ["b"]


def test_small_slices_fill_the_smallest_gaps_and_so_leave_a_cube_for_a_younger_system():
    shapes = ["2x2x1", "2x2x4", "2x2x1", "2x4x4", "2x2x2", "4x4x4"]

    found = offers(cube("a") + cube("b"), [demand(one, str(turn)) for turn, one in enumerate(shapes)])

    assert [cube_of(*partitions(found[str(turn)])) for turn in range(6)] == [*"aaaaab"]


def test_the_cubes_of_a_slice_share_a_block_and_the_smallest_that_will_do():
    nodes = [node for name in ("a1", "a2", "a3", "b1", "b2", "c1") for node in cube(name, block=name[0])]

    assert cubes_given(nodes, demand("4x4x8")) == ["b1", "b2"]
    assert cubes_given(nodes, demand("4x4x8", slices=2)) == ["b1", "b2", "a1", "a2"]
    assert cubes_given(nodes, demand("4x4x8", slices=3)) == []
    assert offers(nodes, [demand("4x8x8")])["demo"].obstacles == (
        "It takes 4 cubes in one block, and the largest block has 3.",
    )


@pytest.mark.parametrize("topology", ["2x2x1", "2x4x4", "4x4x4"])
def test_a_degraded_cube_is_taken_after_a_healthy_one(topology):
    assert cubes_given(cube("a", state="DEGRADED") + cube("b"), demand(topology)) == ["b"]
    assert cubes_given(cube("a", state="DEGRADED"), demand(topology)) == ["a"]


def test_a_degraded_block_is_taken_after_a_healthy_one_even_if_that_is_larger():
    nodes = cube("a1", "a", "DEGRADED") + cube("a2", "a", "DEGRADED")
    nodes += cube("b1", "b") + cube("b2", "b") + cube("b3", "b")

    assert cubes_given(nodes, demand("4x4x8", slices=2)) == ["b1", "b2", "a1", "a2"]


@pytest.mark.parametrize(
    "flaw",
    [
        {"state": "UNHEALTHY"},
        {"state": "UNSET"},
        {"state": "INCOMPLETE"},
        {"ready": False},
        {"cordoned": True},
        {"shutting_down": True},
        {"taints": (Taint("team", "other", "NoSchedule"),)},
        {"more_labels": {cubes.SLICE: "theirs"}},
    ],
    ids=str,
)
def test_a_cube_that_cannot_carry_a_slice_is_passed_over(flaw):
    assert cubes_given(cube("a", **flaw), demand("2x2x1")) == []
    assert cubes_given(cube("a", **flaw) + cube("b"), demand("4x4x4")) == ["b"]


def test_partitions_above_and_below_that_of_anothers_slice_are_left_alone():
    theirs = [partition("a", "2x2x4", 1)]

    def given(topology, slices):
        wanted = demand(topology, slices=slices, min_slices=1)
        found = partitions(offers(cube("a"), [wanted], in_slices=theirs)["demo"])
        return sorted(int(name.rpartition("/")[2]) for name in found)

    assert given("4x4x4", 1) == []
    assert given("2x4x4", 2) == [1]
    assert given("2x2x1", 16) == [0, 1, 2, 3, *range(8, 16)]


def test_selectors_and_node_pools_choose_among_cubes():
    nodes = cube("a") + cube("b", more_labels={"zone": "west"}) + cube("c")

    assert cubes_given(nodes, demand("2x2x2", pod_spec={"nodeSelector": {"zone": "west"}})) == ["b"]
    assert cubes_given(nodes, demand("2x2x2", allowed=frozenset("c"))) == ["c"]


def test_the_oldest_gets_enough_slices_or_none_and_blocks_nobody():
    wide, flexible = demand("4x4x4", "1", slices=3), demand("4x4x4", "2", slices=3, min_slices=2)

    found = offers(cube("a") + cube("b"), [demand("2x2x1", "3"), flexible, wide])

    assert [len(found[uid].slices) for uid in "123"] == [0, 2, 0]


def test_of_two_systems_that_each_hold_half_the_younger_gives_way():
    older = demand("4x4x4", "1", slices=2, holds=[partition("a", "4x4x4")])
    younger = demand("4x4x4", "2", slices=2, holds=[partition("b", "4x4x4")])

    found = offers(cube("a") + cube("b"), [older, younger])

    assert [(found[uid].give_way, found[uid].slices) for uid in "12"] == [(False, ()), (True, ())]


def test_a_spare_gets_no_cube_that_a_waiting_system_could_use():
    nodes = cube("a") + cube("b")
    spare = demand("2x2x1", "spare", is_spare=True)

    assert offers(nodes, [spare, demand("4x4x4", slices=3)])["spare"].slices == ()
    assert len(offers(nodes, [spare, demand("4x4x12")])["spare"].slices) == 1


@pytest.mark.parametrize("seed", range(40))
def test_on_any_cluster_what_is_granted_is_free_whole_and_granted_once(seed):
    chance, nodes, blocks, unusable, records = random.Random(seed), [], {}, set(), []
    for name in map("c{}".format, range(chance.randint(1, 12))):
        blocks[name], broken = chance.choice("xy"), chance.sample(range(16), chance.choice([0, 0, 0, 1, 3]))
        nodes += cube(name, blocks[name], chance.choice(["HEALTHY", "DEGRADED"]), broken)
        unusable |= {f"{name}-{host}" for host in broken}
    for node in chance.sample(nodes, 2):
        records.append(record(of_node(node), verdict := chance.choice([None, "Confirmed"])))
        unusable |= {node.name} if verdict else set()
    if chance.random() < 0.3:
        records.append(record(of_cube(nodes[0]), "Confirmed"))
        unusable |= {node.name for node in nodes[:16]}

    def any_partition():
        topology = chance.choice(list(HOSTS))
        return partition(chance.choice(list(blocks)), topology, chance.randrange(16 // HOSTS[topology]))

    theirs, claimed = any_partition(), any_partition()
    unusable |= {*hosts_in(theirs), *hosts_in(claimed)}
    waiting = []
    for turn in range(chance.randint(1, 20)):
        topology, slices = chance.choice([*HOSTS, "4x4x8", "4x4x12", "4x8x8"]), chance.randint(1, 3)
        waiting.append(demand(topology, f"{turn:02}", slices, chance.randint(1, slices)))
    holder = demand(claimed.split("/")[1], "holder", holds=[claimed])

    found = offers(nodes, [holder, *waiting], records, [theirs])

    used = [host for offer in found.values() for name in partitions(offer) for host in hosts_in(name)]
    assert len(used) == len(set(used))
    assert unusable.isdisjoint(used)
    free = {node.name for node in nodes} - unusable - set(used)
    for one in waiting:
        given = found[one.uid].slices
        for formed in given:
            assert sum(len(hosts_in(name)) for name in formed.partitions) == one.shape.hosts
            assert len({blocks[cube_of(name)] for name in formed.partitions}) == 1
        if given:
            assert one.assumptions.min_slices <= len(given) <= one.missing
        else:
            assert room_for(one.shape, free, blocks) < one.assumptions.min_slices
            assert found[one.uid].obstacles
    assert offers(chance.sample(nodes, len(nodes)), [*reversed(waiting), holder], records, [theirs]) == found


def room_for(shape, free, blocks):
    """How many such slices the free nodes could carry."""
    topology = shape.topology if shape.hosts < 16 else "4x4x4"
    by_block = Counter(
        block
        for name, block in blocks.items()
        for index in range(16 // HOSTS[topology])
        if free.issuperset(hosts_in(partition(name, topology, index)))
    )
    return sum(count // max(shape.hosts // 16, 1) for count in by_block.values())


def test_an_ordinary_pool_of_the_shape_comes_before_cubes():
    world = World(dynamic_slicing=True).add_cube("cube").add_pool("plain", "tpu7x", "2x2x2")

    world.apply("same", accelerator="tpu7x", topology="2x2x2")
    world.apply("other", accelerator="tpu7x", topology="2x2x4")
    world.apply("told", accelerator="tpu7x", topology="2x2x2", nodePools=["cube"]).settle()

    pools = {
        name: {world.nodes[pod.node].pool for pod in world.pods(name).values()} for name in world.systems
    }
    assert pools == {"same": {"plain"}, "other": {"cube"}, "told": {"cube"}}
    assert len(world.slices) == 2
