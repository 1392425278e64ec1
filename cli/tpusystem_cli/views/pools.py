"""Node pools as a table."""

from collections import Counter
from collections.abc import Sequence

from tpusystem.api.pools import Cube, Pool
from tpusystem.model import cubes
from tpusystem.model.errors import listed
from tpusystem_cli.console.terminal import Cell, Styled, count, say, table


def show_pools(pools: Sequence[Pool]) -> None:
    headings = ["POOL", "ACCELERATOR", "TOPOLOGY", "NODES", "WHOLE", "FREE", "HELD BY"]
    has_suspects = any(pool.suspects for pool in pools)
    table(
        (_row(pool)[: None if has_suspects else -1] for pool in pools), headings + ["SUSPECTS"] * has_suspects
    )
    if found := [pool.cube for pool in pools if pool.cube]:
        say()
        say(what_could_be_formed(found))


def pool_as_data(pool: Pool) -> dict[str, object]:
    return pool.model_dump(mode="json", by_alias=True) | {"whole": pool.whole}


def what_could_be_formed(found: Sequence[Cube]) -> str:
    if not all(cube.is_enabled for cube in found):
        return "No system can use the cubes, because the chart's dynamicSlicing.enabled is off."
    free = {
        topology: sum(cube.free.get(topology, 0) for cube in found) for topology in reversed(cubes.HOSTS_IN)
    }
    if not any(free.values()):
        return "No slice could be formed on the cubes now."
    sentence = f"Could be formed now: {listed((f'{n:,} of {size}' for size, n in free.items() if n), 'or')}."
    most = max(Counter(cube.block for cube in found if cube.free.get(cubes.CUBE)).values(), default=0)
    return sentence + (
        f" One slice could join {count(most, 'cube')}, which is {64 * most:,} chips." if most > 1 else ""
    )


def _row(pool: Pool) -> list[Cell]:
    free = "yes" if pool.needed_nodes else f"{pool.free_slices} of {pool.nodes}"
    whole: Cell = "yes" if pool.whole else Styled("no", "yellow")
    if pool.cube:
        free = f"{pool.free_slices} of {pool.nodes} nodes"
        whole = whole if pool.cube.state == cubes.HEALTHY else Styled(pool.cube.state, "yellow")
    if pool.has_confirmed_suspect:
        whole = Styled("no, confirmed bad", "red")
    return [
        pool.name,
        pool.accelerator,
        f"cube of {pool.topology}" if pool.cube else pool.topology,
        f"{pool.usable_nodes}/{pool.needed_nodes or pool.nodes}",
        whole,
        Styled(free, "green") if pool.free_slices else "no",
        listed(pool.held_by, limit=3) or "-",
        Styled(listed(pool.suspects, limit=2), "yellow") if pool.suspects else "-",
    ]
