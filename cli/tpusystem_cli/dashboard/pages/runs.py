"""All runs, filtered and sorted."""

from collections.abc import Callable, Sequence
from typing import Any

from flask import Blueprint, render_template, request

from tpusystem.api.run import RunPhase, TPURun, queue_order
from tpusystem.client.runs.results import reported_numbers, sorted_by
from tpusystem_cli.dashboard.pages.context import Paged, namespace
from tpusystem_cli.views.runs import held_seconds, reason_of

NUMBER = "number:"
"""Begins a `sort` that names a reported number."""

_SHOWN = 50
_MOST_NUMBERS = 2
_COLUMNS: dict[str, Callable[[TPURun], Any]] = {
    "name": lambda run: run.metadata.name,
    "phase": lambda run: (run.status.phase or RunPhase.QUEUED).value,
    "owner": lambda run: run.spec.owner or "",
    "system": lambda run: run.system,
    "reason": reason_of,
    "created": lambda run: queue_order(run.metadata, run.status.queued_time),
    "duration": lambda run: held_seconds(run) or 0,
}
_FILTERS = ("phase", "owner", "system")


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/runs", "runs", _runs)


def in_order(runs: Sequence[TPURun], sort: str) -> list[TPURun]:
    """A `-` before the column puts the highest first."""
    column, is_reversed = sort.removeprefix("-"), sort.startswith("-")
    if column.startswith(NUMBER):
        return sorted_by(runs, "-" * is_reversed + column.removeprefix(NUMBER))
    return sorted(runs, key=_COLUMNS.get(column, _COLUMNS["created"]), reverse=is_reversed)


def _runs() -> str:
    runs = everything = namespace().runs.all()
    for name in _FILTERS:
        if wanted := request.args.get(name):
            runs = [run for run in runs if _COLUMNS[name](run) == wanted]
    if words := request.args.get("q", "").casefold().split():
        runs = [run for run in runs if all(map(_searched_text(run).__contains__, words))]
    sort = request.args.get("sort") or "-created"
    paged = Paged(in_order(runs, sort), _SHOWN)
    losses = sorted(
        {name for run in paged.rows for name in run.status.reported or () if "loss" in name.lower()}
    )
    sorted_number = [sort.partition(NUMBER)[2]] if NUMBER in sort else []
    return render_template(
        "runs.html",
        runs=paged,
        is_empty=not everything,
        sort=sort,
        numbers=list(dict.fromkeys([*losses[:_MOST_NUMBERS], *sorted_number])),
        reported=reported_numbers,
        choices={name: _choices(name, everything) for name in _FILTERS},
    )


def _choices(name: str, runs: Sequence[TPURun]) -> dict[str, str]:
    return {one: one or "any" for one in sorted({"", request.args.get(name, ""), *map(_COLUMNS[name], runs)})}


def _searched_text(run: TPURun) -> str:
    labels = (f"{key}={value}" for key, value in run.metadata.labels.items())
    findings = (finding.reason for finding in run.status.findings or ())
    words = [run.metadata.name, run.spec.owner or "", run.system, reason_of(run), *run.spec.command]
    return " ".join([*words, *labels, *findings]).casefold()
