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
            help="Group by owner, system, run, namespace or the name of a label. The default is owner,"
            " or namespace with -A.",
        ),
    ] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Include every namespace.")
    ] = False,
    since: Annotated[
        int | None,
        duration(
            "--since", "Count only this recent period, such as 7d. The default is all that is recorded."
        ),
    ] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[ACCELERATOR=]PRICE",
            help="Add costs, at this price for one chip for one hour, such as 1.20 or v5e=1.20.",
        ),
    ] = None,
    output: Annotated[
        UsageFormat | None,
        typer.Option(
            "--output",
            "-o",
            case_sensitive=False,
            metavar="FORMAT",
            help="Print the result as csv, json or yaml.",
        ),
    ] = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Add up chip-hours, split into running, lost and idle.

    Examples:
        # Show who used the chips in the last week.
        tpusystem usage --since 7d
        # Export each system's cost, at 1.20 for a chip-hour.
        tpusystem usage --by system --price 1.20 -o csv
    """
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
