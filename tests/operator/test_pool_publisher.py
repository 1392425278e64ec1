from types import SimpleNamespace

from tests.operator.simulation.operator import run
from tests.operator.simulation.world import World
from tpusystem.api import pools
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
