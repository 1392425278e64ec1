"""Systems of two-host slices, on pools that are named by letters."""

from tests.operator.simulation.world import World


def system(pools="abc", **spec):
    world = World()
    for pool in pools:
        world.add_pool(pool, topology="2x4")
    return world.apply(topology="2x4", **spec).after(1)


def spares(world, name="demo"):
    return [(one.phase, *(one.node_pools or ())) for one in world.status(name).spares or ()]


def pod_uids(world):
    return {pod.uid for pod in world.pods().values()}


def reasons(world, since=0):
    return [event.reason.value for event in world.events[since:]]


def lose(world, *pools):
    for pool in pools:
        world.remove_pool(pool)
    return world.after(1)


def second_by_second(world, seconds):
    """Each failure waits a moment for evidence, so several need several steps of the clock."""
    for _ in range(seconds):
        world.after(1)
    return world


def launches(world):
    """What each running program was told, by rank."""
    told = (processes.launch for processes in world.programs())
    return sorted((one.rank, one.world_size, one.slice_id, one.slices) for one in told)
