"""Runs, their failures and their workers' stacks."""

import shlex
import textwrap
from collections.abc import Callable, Iterable, Sequence

from tpusystem.api.common import StackGroup
from tpusystem.api.run import RunFailure, TPURun
from tpusystem.client.systems import UNSEEN
from tpusystem_cli.terminal import Cell, Styled, age, count, quote, say, table
from tpusystem_cli.views.phases import phase_cell

_COMMAND_WIDTH = 60


def show_runs(runs: Sequence[TPURun]) -> None:
    rows: list[list[Cell]] = [
        [
            run.metadata.name,
            phase_cell(run.status.phase),
            "-" if run.status.exit_code is None else str(run.status.exit_code),
            age(run.metadata.creation_timestamp),
            textwrap.shorten(shlex.join(run.spec.command), _COMMAND_WIDTH, placeholder=" ..."),
        ]
        for run in runs
    ]
    table(rows, ["RUN", "PHASE", "EXIT", "AGE", "COMMAND"])


def show_run(run: TPURun, state: str | None = None) -> None:
    """`state` says more than the status does of what the run is doing."""
    status = run.status
    say(Styled(f"TPURun {run.metadata.name}", bold=True), "  ", phase_cell(status.phase))
    facts = {
        "State": state or status.message or status.reason or UNSEEN,
        "System": run.spec.system,
        "Command": shlex.join(run.spec.command),
        "Attempt": status.attempt or None,
        "Started": status.start_time and f"{age(status.start_time)} ago",
        "Ended": status.completion_time and f"{age(status.completion_time)} ago",
        "Exit code": status.exit_code,
        "Warning": status.warning,
        "Last failure": status.failure and f"{status.failure.reason} in attempt {status.failure.attempt}",
    }
    table(((name, str(value)) for name, value in facts.items() if value is not None), indent="  ")
    if status.failure:
        show_evidence(status.failure, say, with_output=True)


def show_evidence(failure: RunFailure, write: Callable[..., None], with_output: bool) -> None:
    if failure.output and with_output:
        where = f" (pod {failure.pod})" if failure.pod else ""
        whose = "The culprit" if failure.worker is None else f"Worker {failure.worker}"
        write(f"{whose}{where} ended with:\n", quote(failure.output))
    show_stacks(failure.stacks or (), write)


def show_stacks(groups: Iterable[StackGroup], write: Callable[..., None] = say) -> None:
    """The smallest group comes last, next to the prompt: the odd one out is usually the one to look at."""
    for group in sorted(groups, key=lambda group: -group.count):
        write(Styled(f"{count(group.count, 'worker')}: {group.workers}", bold=True), "\n", quote(group.stack))
