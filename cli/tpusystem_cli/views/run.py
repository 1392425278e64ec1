"""Runs, their failures and their workers' stacks."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from tpusystem.api.common import Culprit, StackGroup, culprit_names
from tpusystem.api.run import RunFailure, RunPhase, RunStatus, TPURun
from tpusystem.api.watching import Progress, RunTime
from tpusystem.client.diagnostics.explanation import warnings_in
from tpusystem.client.runs.results import reported_numbers
from tpusystem.client.systems.status import UNSEEN
from tpusystem.client.systems.workers import Selection
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem.model.reports import Reason
from tpusystem.model.run_folders import worker_name
from tpusystem.model.sizes import byte_size
from tpusystem_cli.console.terminal import Cell, Styled, age, count, one_line, quote, say, table
from tpusystem_cli.views import findings
from tpusystem_cli.views.phases import phase_cell
from tpusystem_cli.views.quantities import long_time, share, short_time
from tpusystem_cli.views.runs import command_of, number_text


def show_runs(runs: Sequence[TPURun]) -> None:
    rows: list[list[Cell]] = [
        [
            run.metadata.name,
            phase_cell(run.status.phase),
            "-" if run.status.exit_code is None else str(run.status.exit_code),
            age(run.metadata.creation_timestamp),
            command_of(run),
        ]
        for run in runs
    ]
    table(rows, ["RUN", "PHASE", "EXIT", "AGE", "COMMAND"])


def show_run(run: TPURun, state: str | None = None) -> None:
    """`state` describes what the run is doing, in more detail than its status."""
    status = run.status
    say(Styled(f"TPURun {run.metadata.name}", bold=True), "  ", phase_cell(status.phase))
    facts = {
        "State": state or status.message or status.reason or UNSEEN,
        "System": run.system or None,
        "Selector": None if run.spec.system else str(run.spec.system_selector) or "any system",
        "Command": None if run.spec.session else shlex.join(run.spec.command),
        "Attempt": status.attempt or None,
        "Slices": _slices(run),
        "Started": status.start_time and f"{age(status.start_time)} ago",
        "Ended": status.completion_time and f"{age(status.completion_time)} ago",
        "Exit code": status.exit_code,
        "Last failure": status.failure
        and status.failure.reason + f" in attempt {status.failure.attempt}" * bool(status.failure.attempt),
        "Cause": _earlier_cause(status),
    }
    rows = ((name, str(value)) for name, value in facts.items() if value is not None)
    table([*rows, *owner_facts(run), *_program_facts(status), *_resuming_facts(run)], indent="  ")
    if status.diagnosis and status.diagnosis.stacks:
        show_stacks(status.diagnosis.stacks, say, status.diagnosis.culprits)
    elif status.failure:
        if status.failure.attempt < status.attempt and (status.failure.output or status.failure.stacks):
            say(Styled(f"From attempt {status.failure.attempt}:", bold=True))
        show_evidence(status.failure, say, with_output=True)


def _earlier_cause(status: RunStatus) -> str | None:
    """That of the latest attempt is the run's state."""
    failure = status.failure
    return one_line(failure.message) if failure and failure.attempt < status.attempt else None


def show_active_run(run: TPURun) -> None:
    """A short form without stacks, which is shown below the run's system."""
    if facts := [*owner_facts(run), *_program_facts(run.status)]:
        say()
        say(Styled(f"TPURun {run.metadata.name}", bold=True), "  ", phase_cell(run.status.phase))
        table(facts, indent="  ")


def show_evidence(failure: RunFailure, write: Callable[..., None], with_output: bool) -> None:
    if failure.output and with_output:
        show_output(failure.output, failure.reason, failure.output_from, write)
    show_stacks(failure.stacks or (), write, failure.culprits)


def show_output(output: str, reason: str | None, author: Culprit | None, write: Callable[..., None]) -> None:
    who = "One of the workers"
    if author:
        where = f" (pod {author.pod})" if author.pod else ""
        who = f"Worker {worker_name(author.slice, author.worker, author.slice + 1)}{where}"
    ended = ": its output and libtpu's log ended" if reason == Reason.TPU_FAULT else " ended"
    write(f"{who}{ended} with:\n", quote(output))


def show_stacks(
    groups: Iterable[StackGroup], write: Callable[..., None] = say, culprits: Sequence[Culprit] = ()
) -> None:
    """The culprit's stack, or else the rarest, is printed last, where the user looks first."""
    for group in sorted(groups, key=lambda group: (holds_any(group, culprits), -group.count)):
        title = one_line(f"{count(group.count, 'worker')}: {group.workers}")
        write(Styled(title, bold=True), "\n", quote(group.stack))


def name_culprits(culprits: Sequence[Culprit]) -> str:
    return listed(culprit_names(culprits))


def holds_any(group: StackGroup, culprits: Sequence[Culprit]) -> bool:
    with suppress(InvalidSpec):
        workers = Selection.parse(group.workers)
        return any(workers.covers(culprit.slice, culprit.worker) for culprit in culprits)
    return False


def _slices(run: TPURun) -> str | None:
    """Each attempt's number of slices, if the run can change its size."""
    if not run.spec.min_slices:
        return None
    sizes = [str(size) for size, _ in groupby(record.slices for record in run.status.history or ())]
    so_far = ", then ".join(sizes[-8:])
    return f"{'..., ' if sizes[8:] else ''}{so_far}{'; ' if sizes else ''}at least {run.spec.min_slices}"


def owner_facts(run: TPURun) -> Iterator[tuple[str, str]]:
    if run.spec.owner:
        yield "Owner", run.spec.owner
    if source := run.spec.source:
        yield "Commit", source.commit + (", with changes" if source.dirty else "")
    if run.spec.priority or run.spec.preemptible:
        yield "Priority", f"{run.spec.priority}" + (", preemptible" if run.spec.preemptible else "")
    if sweep := run.spec.sweep:
        values = " ".join(f"{name}={shlex.quote(value)}" for name, value in sweep.values.items())
        yield "Sweep", f"{run.metadata.labels.get(labels.SWEEP, '')}: {values}"
    if run.spec.after:
        yield "After", listed(run.spec.after, limit=4)
    if (serving := run.status.serving) and not run.status.finished:
        yield "Service", f"{serving.address}, {'ready' if serving.ready else 'not ready'}"
    if run.spec.session:
        yield "Session", f"ends after {long_time(run.spec.session.idle_seconds)} without a cell"


def _program_facts(status: RunStatus) -> Iterator[tuple[Cell, Cell]]:
    if status.progress:
        yield "Progress", _progress(status.progress)
    if numbers := reported_numbers(status):
        yield "Reported", ", ".join(f"{name} {number_text(number)}" for name, number in numbers.items())
    if checkpoint := checkpoint_text(status):
        yield "Checkpoint", checkpoint
    if status.time:
        yield from _time(status.time)
    if status.diagnosis:
        yield "Diagnosis", Styled(f"{status.diagnosis.reason}: {status.diagnosis.message}", "yellow")
    yield from findings.rows_of(status.findings)
    if outputs := _outputs(status):
        yield "Outputs", outputs
    yield from (("Warning", line) for line in warnings_in(status))


def _outputs(status: RunStatus) -> str:
    held = status.held_outputs
    note = f"{byte_size(held.bytes)} held on the pods until fetched" if held else None
    return ", ".join(filter(None, [status.output_path, note]))


def _progress(progress: Progress) -> str:
    launches = f"{progress.launches:,} {'launch' if progress.launches == 1 else 'launches'}"
    step = None if progress.step_seconds is None else f"{short_time(progress.step_seconds)} per step"
    return ", ".join(filter(None, [launches, progress.program, step]))


def _time(time: RunTime) -> Iterator[tuple[Cell, Cell]]:
    """The wait in the queue holds no chips, so it is not among the shares."""
    parts = {
        "running": time.running,
        "starting": time.starting,
        "compiling": time.compiling,
        "checkpointing": time.checkpointing,
        "waiting for input": time.input_wait or None,
        "repeated": time.repeated or None,
        "perhaps repeated": time.unknown or None,
        "lost to hangs and recovery": time.lost,
    }
    known = {name: seconds for name, seconds in parts.items() if seconds is not None}
    queued = f"{long_time(time.queued)} in the queue" if time.queued else ""
    if (total := sum(known.values())) <= 0:
        yield from [("Time", queued)] if queued else ()
        return
    shares = ", ".join(f"{share(seconds, total)} {name}" for name, seconds in known.items())
    yield "Time", long_time(total) + (f", after {queued}" if queued else "") + f": {shares}"
    useful = share(time.running, total)
    if time.unknown:
        most = share(time.running + time.unknown, total)
        useful = f"unknown, from {useful} to {most}: nothing shows where it went on from after a restart"
    yield "Useful", useful


def checkpoint_text(status: RunStatus) -> str | None:
    if not (last := status.checkpoint):
        is_seen = status.time and status.time.checkpointing is not None
        none = f"none{' of its own' if status.resumes else ''}{'' if status.finished else ' yet'}"
        unseen = None if status.serving else "unknown: none has been seen"
        return None if not status.progress else none if is_seen else unseen
    what = f"after launch {last.launch:,}" if last.step is None else f"step {last.step:,}"
    newest = f"{what}, {'in memory, ' if last.in_memory else ''}{age(last.time)} ago"
    if not (stored := last.in_storage):
        return newest
    lasting = (
        f"{'one' if stored.step is None else f'step {stored.step:,}'}, in storage, {age(stored.time)} ago"
    )
    return (
        f"{lasting}; what it saved later, to memory alone, is not kept"
        if status.finished
        else f"{newest}; {lasting}"
    )


def _resuming_facts(run: TPURun) -> Iterator[tuple[Cell, Cell]]:
    status = run.status
    if status.resumes:
        yield "Resumes", f"{run.spec.resume_from}, under the name {status.resumes.first.name}"
    if status.resumed_by:
        yield "Resumed by", status.resumed_by.name
    elif status.checkpoint and status.phase in (RunPhase.FAILED, RunPhase.CANCELLED):
        yield "To go on", f"kubectl tpu resume {run.metadata.name}"
