from dataclasses import replace

import pytest

from tests.operator.placement.cube_clusters import cube, cube_of, demand, offers, partition, pool, record
from tpusystem_operator.hardware.suspicions import of_cube, of_node, of_pool


def one_node(nodes):
    return of_node(nodes[-1])


def whole_cube(nodes):
    return of_cube(nodes[0])


def in_turn(topology, count, **fields):
    return [demand(topology, str(turn), **fields) for turn in range(count)]


def cubes_by_turn(found):
    return [[cube_of(name) for one in found[uid].slices for name in one.partitions] for uid in sorted(found)]


@pytest.mark.parametrize("hardware", [one_node, of_pool])
@pytest.mark.parametrize(
    ("verdict", "granted"),
    [(None, [("b",), ("a",)]), ("Confirmed", [("b",), ()]), ("Cleared", [("a",), ("b",)])],
)
def test_a_suspected_pool_comes_last_and_a_confirmed_one_never(hardware, verdict, granted):
    bad = pool("a", "2x2x2")

    found = offers(
        bad + pool("b", "2x2x2"), in_turn("2x2x2", 2, on_cubes=False), [record(hardware(bad), verdict)]
    )

    assert [found[uid].granted for uid in "01"] == granted
    assert any("confirmed as bad" in one for one in found["1"].obstacles) == (verdict == "Confirmed")


@pytest.mark.parametrize("hardware", [one_node, whole_cube])
@pytest.mark.parametrize(
    ("verdict", "granted"),
    [(None, [["b"], ["a"]]), ("Confirmed", [["b"], []]), ("Cleared", [["a"], ["b"]])],
)
def test_a_suspected_cube_comes_last_and_a_confirmed_one_never(hardware, verdict, granted):
    bad = cube("a")

    found = offers(bad + cube("b"), in_turn("4x4x4", 2), [record(hardware(bad), verdict)])

    assert cubes_by_turn(found) == granted
    assert any("confirmed as bad" in one for one in found["1"].obstacles) == (verdict == "Confirmed")


def test_a_small_slice_breaks_a_whole_cube_rather_than_go_into_a_suspected_one():
    bad = cube("a", broken=[0])

    found = offers(bad + cube("b"), in_turn("2x2x1", 1), [record(whole_cube(bad))])

    assert cubes_by_turn(found) == [["b"]]


@pytest.mark.parametrize(("verdict", "last"), [(None, [partition("a", "2x2x1", 3)]), ("Confirmed", [])])
def test_the_rest_of_a_cube_is_used_before_its_bad_node(verdict, last):
    nodes = cube("a")

    found = offers(nodes, [demand("2x2x1", slices=16, min_slices=1)], [record(of_node(nodes[3]), verdict)])

    assert [one.partitions[0] for one in found["demo"].slices[15:]] == last
    assert len(found["demo"].slices) == 15 + len(last)


@pytest.mark.parametrize("verdict", [None, "Confirmed"])
def test_small_slices_go_beside_a_bad_node_before_they_break_a_clean_cube(verdict):
    bad = cube("b")

    found = offers(cube("a") + bad, in_turn("2x2x2", 1), [record(one_node(bad), verdict)])

    assert cubes_by_turn(found) == [["b"]]


def test_a_clean_block_comes_before_a_smaller_one_with_a_suspect():
    bad = cube("a1", "a")
    nodes = bad + cube("a2", "a") + cube("b1", "b") + cube("b2", "b") + cube("b3", "b")

    found = offers(nodes, in_turn("4x4x8", 2), [record(whole_cube(bad))])

    assert cubes_by_turn(found) == [["b1", "b2"], ["a2", "a1"]]


def test_a_record_follows_the_machine_and_not_its_name():
    old = pool("a", "2x2x2")
    records = [record(one_node(old), "Confirmed"), record(of_pool(old), "Confirmed")]
    remade = [replace(node, machine=f"new-{node.machine}") for node in old]
    renamed = [replace(new, machine=one.machine) for new, one in zip(pool("b", "2x2x2"), old, strict=True)]

    found = offers(remade + renamed, in_turn("2x2x2", 2, on_cubes=False), records)

    assert [found[uid].granted for uid in "01"] == [("a",), ()]


@pytest.mark.parametrize(("verdict", "alternatives"), [(None, 1), ("Confirmed", 0)])
def test_a_confirmed_single_host_is_no_place_to_go(verdict, alternatives):
    nodes = pool("a", "2x2x1")

    [offer] = offers(nodes, in_turn("2x2x1", 1, on_cubes=False), [record(one_node(nodes), verdict)]).values()

    assert offer.alternatives == alternatives
    assert offer.obstacles == (("The node a-0 is confirmed as bad.",) if verdict else ())
