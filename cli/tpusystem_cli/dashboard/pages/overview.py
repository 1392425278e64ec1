"""What needs attention, then the systems, the queue and the pools."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from flask import Blueprint, render_template

from tpusystem.api.pools import Pool
from tpusystem.api.run import RunPhase, TPURun, queue_order
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import NotFound
from tpusystem.client.runs.positions import positions
from tpusystem.client.systems.pools import published_pools
from tpusystem_cli.dashboard.figures.attention import chips_held, concerns
from tpusystem_cli.dashboard.pages.context import Paged, cluster, namespace

_SHOWN_SYSTEMS = 50
_SHOWN_RUNS = 15
_SHOWN_POOLS = 30


@dataclass(frozen=True)
class SystemRow:
    system: TPUSystem
    chips: int
    run: TPURun | None
    """The one that is on it, or was last. Its owner stands for the system's."""


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/", "overview", _overview)


def _overview() -> str:
    here, server = namespace(), cluster().server
    runs, systems = here.runs.all(), here.systems.all()
    if not (runs or systems) and _is_missing(here.name):
        raise NotFound(f"There is no namespace {here.name}. Choose another above.")
    unfinished = [run for run in runs if not run.status.finished]
    places = {name: one.place for name, one in positions(unfinished, unfinished, systems).items()}
    unfinished.sort(
        key=lambda run: (
            run.status.phase is not RunPhase.RUNNING,
            places.get(run.metadata.name, len(runs) + 1),
            queue_order(run.metadata, run.status.queued_time),
        )
    )
    pools = cluster().read(("pools", here.name), lambda: published_pools(server, here.name), 1)
    return render_template(
        "overview.html",
        concerns=concerns(runs, systems, time.time()),
        systems=Paged(_system_rows(systems, runs), _SHOWN_SYSTEMS),
        queue=unfinished[:_SHOWN_RUNS],
        unfinished=len(unfinished),
        places=places,
        pools=pools,
        shown_pools=_free_first(pools.value or ())[:_SHOWN_POOLS],
    )


def _is_missing(name: str) -> bool:
    """Lists are empty in a namespace that does not exist. Not everybody may ask whether it does."""
    server = cluster().server
    return bool(
        cluster().read(("missing", name), lambda: not server.find(f"/api/v1/namespaces/{name}"), 5).value
    )


def _system_rows(systems: Sequence[TPUSystem], runs: Sequence[TPURun]) -> list[SystemRow]:
    started = sorted(
        ((run.status.history[-1].start, at) for at, run in enumerate(runs) if run.status.history)
    )
    latest = {runs[at].status.system_uid: runs[at] for _, at in started}
    rows = (SystemRow(system, chips_held(system), latest.get(system.metadata.uid)) for system in systems)
    return sorted(rows, key=lambda row: (not row.chips, row.system.metadata.name))


def _free_first(pools: Sequence[Pool]) -> list[Pool]:
    return sorted(pools, key=lambda pool: (not pool.free_slices, pool.name))
