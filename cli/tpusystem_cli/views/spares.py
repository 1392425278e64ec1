"""A system's spares, and the sizes that it can work at."""

from collections.abc import Iterator, Sequence

from tpusystem.api.system_status import SystemStatus
from tpusystem.model.errors import listed
from tpusystem_cli.console.terminal import Cell, age, say, table
from tpusystem_cli.views.phases import phase_cell

_SHOWN = 16


def show_spares(status: SystemStatus) -> None:
    """It lists the members' pools too, because a member's number may differ from that in its pods' names."""
    if not status.spares:
        return
    rows: list[list[Cell]] = [
        [str(number), str(identity), listed(entry.node_pools or "-"), "member", "", ""]
        for number, (identity, entry) in enumerate(zip(status.member_ids, status.slices or (), strict=True))
    ]
    spares: list[list[Cell]] = [
        [
            "spare",
            str(spare.id),
            listed(spare.node_pools or "-"),
            phase_cell(spare.phase.value),
            f"{age(spare.checked_at)} ago" if spare.checked_at and spare.ready_since else "-",
            spare.message,
        ]
        for spare in status.spares
    ]
    say()
    table([*rows[:_SHOWN], *spares[:_SHOWN]], ["SLICE", "ID", "POOL", "STATE", "CHECKED", "NOTE"])
    if hidden := len(rows[_SHOWN:]) + len(spares[_SHOWN:]):
        say(f"... and {hidden:,} more. `-o yaml` has them all.")


def size_rows(slices: int, spares: int, usable: Sequence[int]) -> Iterator[tuple[str, str]]:
    if spares:
        yield "Spares", f"{spares} more of the same"
    if slices > 1 and len(usable) == slices:
        yield "Sizes", f"a run with minSlices can have any number of slices up to {slices}"
    elif slices > 1:
        sizes = listed(usable, "or", limit=24)
        yield (
            "Sizes",
            f"a run with minSlices can have {sizes} slices; the batches do not divide among the others",
        )
