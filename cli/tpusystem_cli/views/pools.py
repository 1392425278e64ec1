"""Node pools as a table."""

from collections.abc import Iterable

from tpusystem.api.pools import Pool
from tpusystem.model.errors import listed
from tpusystem_cli.console.terminal import Cell, Styled, table


def show_pools(pools: Iterable[Pool]) -> None:
    table(map(_row, pools), ["POOL", "ACCELERATOR", "TOPOLOGY", "NODES", "WHOLE", "FREE", "HELD BY"])


def pool_as_data(pool: Pool) -> dict[str, object]:
    return pool.model_dump(mode="json", by_alias=True) | {"whole": pool.whole}


def _row(pool: Pool) -> list[Cell]:
    free = "yes" if pool.needed_nodes else f"{pool.free_slices} of {pool.nodes}"
    return [
        pool.name,
        pool.accelerator,
        pool.topology,
        f"{pool.usable_nodes}/{pool.needed_nodes or pool.nodes}",
        "yes" if pool.whole else Styled("no", "yellow"),
        Styled(free, "green") if pool.free_slices else "no",
        listed(pool.held_by, limit=3) or "-",
    ]
