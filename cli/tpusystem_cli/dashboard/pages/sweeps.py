"""The sweeps, and one sweep's curves beside its parameters."""

import math
from collections import defaultdict
from contextlib import suppress

from flask import Blueprint, render_template, request

from tpusystem.api.run import TPURun
from tpusystem.api.run_lists import not_rerun
from tpusystem.client.errors import NotFound
from tpusystem.client.runs.results import reported_numbers
from tpusystem.model import labels
from tpusystem_cli.dashboard.figures import curves
from tpusystem_cli.dashboard.figures.charts import line_style
from tpusystem_cli.dashboard.pages.context import Paged, axes, curves_of, namespace
from tpusystem_cli.dashboard.pages.runs import in_order
from tpusystem_cli.views.runs import best_first, swept_values, tally

_SHOWN_SWEEPS = 50
_SHOWN_RUNS = 20
_VALUE = "value:"


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/sweeps", "sweeps", _sweeps)
    pages.add_url_rule("/sweeps/<name>", "sweep", _sweep)


def _by_sweep() -> dict[str, list[TPURun]]:
    sweeps = defaultdict(list)
    for run in namespace().runs.all():
        if name := run.metadata.labels.get(labels.SWEEP):
            sweeps[name].append(run)
    return sweeps


def _sweeps() -> str:
    wanted = request.args.get("q", "").strip().casefold()
    found = [
        (name, not_rerun(runs))
        for name, runs in _by_sweep().items()
        if wanted in f"{name} {runs[0].spec.owner}".casefold()
    ]
    found.sort(key=lambda one: (-one[1][0].metadata.creation_timestamp, one[0]))
    return render_template("sweeps.html", sweeps=Paged(found, _SHOWN_SWEEPS), tally=tally, swept=swept_values)


def _sweep(name: str) -> str:
    if not (runs := not_rerun(_by_sweep().get(name, ()))):
        raise NotFound(f"No run belongs to the sweep {name}. They may have been deleted.")
    sort = request.args.get("sort", "")
    paged = Paged(_sorted(runs, sort), _SHOWN_RUNS)
    read = [curves_of(run, wait=False) for run in paged.rows]
    for one in read:
        one.wait_briefly()
    histories = [one.value or {} for one in read]
    names = curves.names_in(dict(enumerate(of_attempt for one in histories for of_attempt in one.values())))
    shown = wanted if (wanted := request.args.get("number")) in names else next(iter(names), None)
    lines = [
        (
            " ".join(f"{key}={value}" for key, value in swept_values(run).items()) or run.metadata.name,
            style,
            run.status.start_time or 0,
            history,
        )
        for style, (run, history) in enumerate(zip(paged.rows, histories, strict=True))
    ]
    return render_template(
        "sweep.html",
        name=name,
        tally=tally(runs),
        runs=paged,
        sort=sort,
        swept=sorted({key for run in runs for key in swept_values(run)}),
        numbers=sorted({key for run in paged.rows for key in run.status.reported or ()}),
        choices={one: curves.title_of(one) for one in names},
        chart=shown and curves.of_a_sweep(shown, lines, axes()),
        problem=next((one.problem for one in read if one.problem), None),
        is_loading=any(one.is_loading for one in read),
        values=swept_values,
        reported=reported_numbers,
        line_style=line_style,
    )


def _sorted(runs: list[TPURun], sort: str) -> list[TPURun]:
    if not sort.removeprefix("-").startswith(_VALUE):
        return in_order(runs, sort) if sort else best_first(runs, None)

    def key(run: TPURun) -> tuple[float, str]:
        text = swept_values(run).get(sort.partition(_VALUE)[2], "")
        with suppress(ValueError):
            if not math.isnan(number := float(text)):
                return number, ""
        return math.inf, text

    return sorted(runs, key=key, reverse=sort.startswith("-"))
