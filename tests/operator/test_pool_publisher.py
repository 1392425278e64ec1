from types import SimpleNamespace

from tests.operator.simulation.operator import run
from tests.operator.simulation.world import World
from tpusystem.api import pools
from tpusystem_cli.views.pools import what_could_be_formed
from tpusystem_operator.hardware.suspicions import of_cube, of_node, of_pool
from tpusystem_operator.pool_publisher import PoolPublisher


def publishing(world):
    written = []

    async def apply(config_map):
        written.append(config_map)

    publisher = PoolPublisher(world.operator.cache, SimpleNamespace(apply_config_map=apply))

    def publish():
        written.clear()
        run(publisher.publish())
        listed = {one["metadata"]["namespace"]: one["data"][pools.KEY] for one in written}
        return {name: pools.PoolList.model_validate_json(text).pools for name, text in listed.items()}

    return publish


def test_each_namespace_sees_which_pools_are_free_and_only_its_own_systems_names():
    world = World().add_pool("a").add_pool("b").add_pool("c").add_pool("d").apply("ours").settle()
    world.apply("secret", "theirs").settle().add_pod("job", "c-0")
    world.lose_node("d-0")
    world.add_pool("e").settle()

    seen = publishing(world)()

    assert [(pool.name, pool.free_slices, pool.held_by) for pool in seen["default"]] == [
        ("a", 0, ("TPUSystem ours",)),
        ("b", 0, ("a system in theirs",)),
        ("c", 0, ("another workload",)),
        ("d", 0, ()),
        ("e", 1, ()),
    ]
    assert seen["theirs"][1].held_by == ("TPUSystem secret",)


def test_it_writes_only_after_a_change():
    world = World().add_pool("a").apply().settle()
    publish = publishing(world)
    publish()

    world.submit("train").after(100)
    assert publish() == {}

    world.apply(state="Shutdown").settle()
    assert publish()["default"][0].free_slices == 1


def free_partitions(pool):
    """From single hosts up to the whole cube."""
    return [pool.cube.free[topology] for topology in ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4")]


def suspect(world, hardware, verdict=None):
    spec = {"kind": hardware.kind.value, "id": hardware.id, "verdict": verdict}
    metadata = {"name": f"about-{hardware.location}", "generation": 1}
    world.api.store("tpususpects", {"kind": "TPUSuspect", "metadata": metadata, "spec": spec})


def test_a_cube_shows_what_could_be_formed_on_it_now():
    world = World(dynamic_slicing=True).add_cube("degraded").add_cube("ours").add_cube("short", hosts=15)
    world.add_cube("theirs").add_cube("unhealthy").add_slice("other", "2x2x4", "theirs-2x2x4-0")
    world.set_health("degraded", "DEGRADED").set_health("unhealthy", "UNHEALTHY")
    world.apply(accelerator="tpu7x", topology="2x2x2", nodePools=["ours"]).settle()

    seen = publishing(world)()["default"]

    assert {pool.name: (free_partitions(pool), pool.cube.state, pool.held_by) for pool in seen} == {
        "degraded": ([16, 8, 4, 2, 1], "DEGRADED", ()),
        "ours": ([14, 7, 3, 1, 0], "HEALTHY", ("TPUSystem demo",)),
        "short": ([15, 7, 3, 1, 0], "UNHEALTHY", ()),
        "theirs": ([12, 6, 3, 1, 0], "HEALTHY", ("another workload",)),
        "unhealthy": ([0, 0, 0, 0, 0], "UNHEALTHY", ()),
    }
    assert what_could_be_formed([pool.cube for pool in seen]) == (
        "Could be formed now: 1 of 4x4x4, 5 of 2x4x4, 13 of 2x2x4, 28 of 2x2x2 or 57 of 2x2x1."
    )


def test_nothing_is_promised_of_cubes_while_dynamic_slicing_is_off():
    [pool] = publishing(World().add_cube("a").apply(state="Shutdown").settle())()["default"]

    assert "dynamicSlicing.enabled is off" in what_could_be_formed([pool.cube])


def test_a_slice_holds_its_partition_before_it_is_active():
    world = World(dynamic_slicing=True).add_cube("a").apply().settle()
    world.add_slice("other", "2x4x4", "a-2x4x4-1").sync()

    [pool] = publishing(world)()["default"]

    assert free_partitions(pool) == [8, 4, 2, 1, 0]


def test_the_largest_slice_that_could_be_formed_stays_within_a_block():
    world = World(dynamic_slicing=True).apply()
    for name in ("a1", "a2", "a3", "b1", "b2"):
        world.add_cube(name, block=name[0])

    seen = publishing(world.settle())()["default"]

    assert what_could_be_formed([pool.cube for pool in seen]).endswith("join 3 cubes, which is 192 chips.")


def test_suspected_hardware_is_named_and_confirmed_hardware_is_not_free():
    world = World(dynamic_slicing=True).add_cube("a").add_cube("b").add_cube("c")
    world.add_pool("d").apply(state="Shutdown")
    suspect(world, of_cube(world.nodes["a-0"]))
    suspect(world, of_cube(world.nodes["b-0"]), "Confirmed")
    suspect(world, of_node(world.nodes["c-5"]), "Confirmed")
    suspect(world, of_pool([node for node in world.nodes.values() if node.pool == "d"]), "Confirmed")
    world.sync()

    seen = publishing(world)()["default"]

    assert [(pool.free_slices, pool.suspects, pool.has_confirmed_suspect) for pool in seen] == [
        (16, ("about-a",), False),
        (0, ("about-b",), True),
        (15, ("about-c-5",), True),
        (0, ("about-d",), True),
    ]
