"""`usage` in a simulated world. Each system has 8 chips, so 450 s are a chip-hour."""

from tests.operator.simulation.operator import run
from tpusystem.api.usage_record import CONFIG_MAP, read_record
from tpusystem.client.diagnostics.usage import add_up

HOUR = 450


def record_of(world):
    return read_record(world.raw("configmaps", CONFIG_MAP))


def usage_of(world, by="owner", last=None, prices=None):
    runs, systems = list(world.runs.values()), list(world.systems.values())
    return add_up(record_of(world), runs, systems, by, last and world.now - last, world.now, prices)


def hours(*arguments, **options):
    rows = usage_of(*arguments, **options).rows
    return {row.name: tuple(round(one, 2) for one in (row.running, row.lost, row.idle)) for row in rows}


def save(world):
    """One round of the keeper."""
    world.sync()
    run(world.operator.usage.save_what_is_due())
    return world


def delete(world, plural, *names):
    for name in names:
        if raw := world.raw(plural, name):
            world.api.store(plural, raw, deleted=True)
    return world
