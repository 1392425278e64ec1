"""`tpusystem usage`."""

from enum import Enum
from typing import Annotated

import typer

from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import duration
from tpusystem_cli.options.prices import parse_prices
from tpusystem_cli.views.usage import describe_period, show_usage, write_csv


class UsageFormat(str, Enum):
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"


def usage(
    by: Annotated[
        str | None,
        typer.Option(
            metavar="WHAT",
            help="owner (the default), system, run, namespace (with -A, the default) or a label's name.",
        ),
    ] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Add up every namespace.")
    ] = False,
    since: Annotated[int | None, duration("--since", "Such as 7d. By default, all that is recorded.")] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(metavar="[ACCELERATOR=]PRICE", help="Of one chip for an hour. Repeatable."),
    ] = None,
    output: Annotated[
        UsageFormat | None,
        typer.Option("--output", "-o", case_sensitive=False, help="Print data for programs."),
    ] = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Add up the namespace's chip-hours, as running, lost and idle."""
    by = by or ("namespace" if all_namespaces else "owner")
    prices = parse_prices(price) if price else None
    found = cluster.connect().usage(by, since=since, price=prices, all_namespaces=all_namespaces)
    if output is UsageFormat.CSV:
        write_csv(found)
    elif output:
        emit(found.model_dump(mode="json", by_alias=True), Format(output.value))
    elif found.rows:
        show_usage(found)
    terminal.note(describe_period(found))
