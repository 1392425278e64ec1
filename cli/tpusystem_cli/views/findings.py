"""A run's findings, as every view shows them."""

from collections.abc import Iterable, Iterator

from tpusystem.api.watching import Finding
from tpusystem_cli.console.terminal import Cell, Styled


def line_of(finding: Finding) -> str:
    return f"{finding.reason}: {finding.message}"


def rows_of(findings: Iterable[Finding] | None) -> Iterator[tuple[Cell, Cell]]:
    return (("Finding", Styled(line_of(finding), "yellow")) for finding in findings or ())


def cell_of(findings: Iterable[Finding] | None) -> Cell:
    reasons = ",".join(dict.fromkeys(finding.reason for finding in findings or ()))
    return Styled(reasons, "yellow") if reasons else "-"
