import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.model.assignment import DeviceAssignment, block_for
from tpusystem.model.catalog import GENERATIONS, format_topology
from tpusystem.model.ring import ring
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology

SHAPES = [
    resolve_shape(generation.name, format_topology(dimensions))
    for generation in GENERATIONS
    for dimensions in generation.topologies()
    if math.prod(dimensions) <= 192
]


@st.composite
def assignments(draw):
    """Any block on any small system, whose processes are numbered at random."""
    hosts = Topology.expected(draw(st.sampled_from(SHAPES)), draw(st.integers(1, 3))).hosts
    shuffled = draw(st.randoms(use_true_random=True)).sample(hosts, len(hosts))
    topology = Topology.from_hosts(replace(host, process_index=index) for index, host in enumerate(shuffled))
    sides = ([side for side in range(1, n + 1) if n % side == 0] for n in topology.mesh_shape)
    return DeviceAssignment.in_ring_order(topology, tuple(draw(st.sampled_from(some)) for some in sides))


@given(assignments())
def test_every_device_is_used_exactly_once(assignment):
    topology = assignment.topology

    used = sorted(core for cores in assignment.replicas for core in cores)

    assert used == list(itertools.product(range(topology.num_hosts), range(topology.devices_per_host)))


@given(assignments())
def test_each_replica_is_one_contiguous_block_in_one_slice(assignment):
    for replica, cores in enumerate(assignment.replicas):
        places = {assignment.coordinates(replica, index) for index in range(len(cores))}
        spans = zip(min(places), assignment.computation_shape, strict=True)

        assert places == set(itertools.product(*(range(start, start + side) for start, side in spans)))
        assert len({assignment.topology.hosts[core.host].slice_index for core in cores}) == 1


@given(assignments())
def test_all_feeding_hosts_feed_as_many_replicas(assignment):
    assert len({len(replicas) for replicas in assignment.replicas_by_feeding_host.values()}) == 1


@given(st.tuples(*[st.sampled_from([1, 2, 4, 6])] * 3).filter(lambda extent: extent.count(1) < 2))
def test_a_ring_over_an_even_grid_closes_and_moves_one_cell_a_step(extent):
    cells = ring(extent)

    assert sorted(cells) == list(itertools.product(*map(range, extent)))
    assert {math.dist(here, there) for here, there in itertools.pairwise([*cells, cells[0]])} == {1}


@pytest.mark.parametrize(
    ("shape", "block", "replicas"),
    [
        (
            ("v5e", "2x4"),
            (1, 2, 1, 1),
            [[[0, 0], [0, 2]], [[0, 1], [0, 3]], [[1, 1], [1, 3]], [[1, 0], [1, 2]]],
        ),
        (("v4", "2x2x2"), (2, 2, 1, 1), [[[0, 0], [0, 1], [0, 3], [0, 2]], [[1, 0], [1, 1], [1, 3], [1, 2]]]),
        (
            ("tpu7x-8",),
            (1, 1, 1, 2),
            [[[0, 0], [0, 1]], [[0, 2], [0, 3]], [[0, 6], [0, 7]], [[0, 4], [0, 5]]],
        ),
        (("tpu7x-8",), (2, 2, 1, 1), [[[0, 0], [0, 4], [0, 2], [0, 6]], [[0, 1], [0, 5], [0, 3], [0, 7]]]),
    ],
)
def test_the_order_is_tensorflows(shape, block, replicas):
    topology = Topology.expected(resolve_shape(*shape))

    assert DeviceAssignment.in_ring_order(topology, block).to_lists() == replicas


@pytest.mark.parametrize(
    ("mesh", "blocks"),
    [
        ((4, 4, 4, 1), [(1, 2, 1, 1), (2, 2, 1, 1), (2, 4, 1, 1), (4, 4, 1, 1)]),
        ((4, 4, 4, 2), [(1, 1, 1, 2), (1, 2, 1, 2), (2, 2, 1, 2), (4, 2, 1, 2)]),
        ((2, 2, 4, 1), [(1, 2, 1, 1), (2, 2, 1, 1), (2, 2, 2, 1), (2, 2, 4, 1)]),
        ((2, 4, 4, 1), [(1, 2, 1, 1), (2, 2, 1, 1), (2, 4, 1, 1), (2, 4, 2, 1)]),
        ((2, 2, 2, 2), [(1, 1, 1, 2), (1, 2, 1, 2), (2, 2, 1, 2), (2, 2, 2, 2)]),
        ((2, 2, 1, 1), [(1, 2, 1, 1), (2, 2, 1, 1), None, None]),
    ],
)
def test_a_block_is_the_usual_one_or_else_the_most_compact_that_fits(mesh, blocks):
    assert [block_for(cores, mesh) for cores in (2, 4, 8, 16)] == blocks
