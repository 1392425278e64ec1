from collections import Counter
from itertools import combinations, product

import pytest

from tpusystem.model.deep_checks import Chip, rounds_between_slices, rounds_within_slices
from tpusystem.model.shape import resolve_shape


def links_in(rounds):
    """It also checks that no round is empty or has a chip twice."""
    links = Counter()
    for pairs in rounds:
        assert 0 < 2 * len(pairs) == len({chip for pair in pairs for chip in pair})
        links.update(map(frozenset, pairs))
    return links


def are_neighbours(one, other, shape):
    axes = zip(one.position, other.position, shape.mesh_shape[:3], shape.wraps, strict=True)
    steps = (min(abs(a - b), side - abs(a - b)) if wraps else abs(a - b) for a, b, side, wraps in axes)
    return one.slice == other.slice and sum(steps) == 1


@pytest.mark.parametrize(
    ("accelerator", "topology", "slices", "count"),
    [
        ("v5e", "1x1", 2, 0),
        ("v5e", "2x4", 1, 10),
        ("v5e", "8x16", 1, 240),
        ("tpu7x", "2x2x1", 3, 12),
        ("tpu7x", "2x2x2", 1, 12),
        ("tpu7x", "2x4x4", 1, 64),
        ("tpu7x", "4x4x4", 2, 384),
        ("tpu7x", "4x4x12", 1, 576),
    ],
)
def test_each_link_between_neighbours_is_timed_once(accelerator, topology, slices, count):
    shape = resolve_shape(accelerator, topology)
    chips = [Chip(one, at) for one in range(slices) for at in product(*map(range, shape.mesh_shape[:3]))]

    rounds = list(rounds_within_slices(chips, shape.wraps))

    expected = [frozenset(pair) for pair in combinations(chips, 2) if are_neighbours(*pair, shape)]
    assert len(expected) == count
    assert links_in(rounds) == Counter(expected)
    assert len(rounds) <= 6


@pytest.mark.parametrize("slices", [1, 2, 3, 4, 7, 31, 32])
def test_each_pair_of_slices_is_timed_once_at_each_position(slices):
    positions = [(0, 0, 0), (0, 0, 1)]

    links = links_in(rounds_between_slices(slices, positions))

    pairs = product(combinations(range(slices), 2), positions)
    assert links == Counter(frozenset([Chip(a, at), Chip(b, at)]) for (a, b), at in pairs)


@pytest.mark.parametrize(("slices", "partners"), [(33, {30, 31}), (100, {31})])
def test_above_32_slices_each_meets_only_some_of_the_others(slices, partners):
    links = links_in(rounds_between_slices(slices, [(0, 0, 0)]))

    met = Counter(chip.slice for link in links for chip in link)
    assert set(links.values()) == {1}
    assert (len(met), set(met.values())) == (slices, partners)
