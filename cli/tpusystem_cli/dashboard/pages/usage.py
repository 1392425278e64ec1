"""Chip-hours and cost."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import typer
from flask import Blueprint, render_template, request

from tpusystem.client.diagnostics.usage import Books, UsageReport, add_up, over_time, read_books
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.dashboard.figures import usage as figures
from tpusystem_cli.dashboard.figures.charts import Chart
from tpusystem_cli.dashboard.pages.context import cluster, namespace
from tpusystem_cli.options.prices import parse_prices
from tpusystem_cli.views.usage import describe_period, hours_text

_SINCE = {
    "1": "The last day",
    "7": "The last 7 days",
    "30": "The last 30 days",
    "all": "All that is recorded",
}
_DAY = 24 * 3600
_REFRESH_SECONDS = 30
_ADDING_SECONDS = 5


@dataclass(frozen=True)
class Usage:
    report: UsageReport
    charts: Sequence[Chart]


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/usage", "usage", _usage)


def _usage() -> str:
    name, server = namespace().name, cluster().server
    by, price = request.args.get("by") or "owner", request.args.get("price", "")
    since = wanted if (wanted := request.args.get("since", "")) in _SINCE else "7"
    read = cluster().read(("books", name), lambda: (read_books(server, name), time.time()), _REFRESH_SECONDS)
    usage, problem, labels = None, read.problem, set()
    if read.value:
        books, read_at = read.value
        labels = {key for entry in books.record.entries for key in entry.account.labels}
        labels |= {key for some in (books.runs, books.systems) for one in some for key in one.metadata.labels}
        sums = cluster().read(
            ("usage", name, by, since, price),
            lambda: _added_up(books, read_at, by, since, price),
            _ADDING_SECONDS,
        )
        usage, problem = sums.value, sums.problem
    return render_template(
        "usage.html",
        usage=usage,
        problem=problem,
        by=by,
        groupings={"owner": "Owner", "system": "System"}
        | {f"label:{key}": f"Label {key}" for key in sorted(labels)},
        since=since,
        periods=_SINCE,
        kinds=figures.KINDS,
        hours=hours_text,
        describe=describe_period,
    )


def _added_up(books: Books, now: float, by: str, since: str, price: str) -> Usage:
    if by not in ("owner", "system") and not by.startswith("label:"):
        raise InvalidSpec("Usage can be by owner, by system or by a label.")
    try:
        prices = parse_prices(price.split()) if price.strip() else None
    except typer.BadParameter as error:
        raise InvalidSpec(str(error)) from None
    start = None if since == "all" else now - int(since) * _DAY
    report = add_up(*books, by, start, now, prices)
    if not report.rows:
        return Usage(report, ())
    periods = figures.Periods(max(start or 0, report.records_since or 0), now)
    rows = over_time(books, by, periods.edges, now, prices)
    return Usage(
        report,
        [
            figures.by_kind(periods, rows),
            figures.by_group(periods, rows, by.removeprefix("label:"), prices is not None),
        ],
    )
