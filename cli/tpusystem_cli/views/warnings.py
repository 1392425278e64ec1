"""The findings and the warnings of many runs. One that several runs share is shown once."""

from collections import defaultdict
from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem.client.diagnostics.explanation import warnings_in
from tpusystem.model.errors import listed
from tpusystem_cli.console import terminal
from tpusystem_cli.views import findings

_MOST_SHOWN = 10
_MOST_NAMES = 3


def warnings_of(runs: Sequence[TPURun], most: int = _MOST_SHOWN) -> list[str]:
    """One line for each warning, with the runs that have it. A last line counts those beyond `most`."""
    names = defaultdict(list)
    for run in runs:
        for warning in (*map(findings.line_of, run.status.findings or ()), *warnings_in(run.status)):
            names[warning].append(run.metadata.name)
    lines = [f"{listed(some, limit=_MOST_NAMES)}: {warning}" for warning, some in names.items()]
    if rest := list(names.values())[most:]:
        lines[most:] = [f"{len(rest):,} more. To see a run's own: kubectl tpu status {rest[0][0]}"]
    return list(map(terminal.one_line, lines))


def show_warnings(runs: Sequence[TPURun]) -> None:
    for line in warnings_of(runs):
        terminal.warn(line)
