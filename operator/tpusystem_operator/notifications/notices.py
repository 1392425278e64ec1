"""What there is to tell of a run, a sweep or a system now."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tpusystem.api.common import Culprit, culprit_names
from tpusystem.api.notifications import ENDED
from tpusystem.api.run import RunPhase, RunStatus, TPURun
from tpusystem.api.run_lists import count_by_phase, not_rerun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import Phase
from tpusystem.model import labels
from tpusystem.model.errors import listed
from tpusystem.model.reports import Reason
from tpusystem_operator.notifications.text import in_a_command, plain

HUNG = "hung"

_NAMED = 3
_SLOW_HOST = "SlowHost"


@dataclass(frozen=True)
class Notice:
    key: str
    """Each is sent once for its subject."""
    title: str
    lines: Sequence[str]
    command: str
    is_bad: bool = True


def of_run(run: TPURun, with_findings: bool = True) -> Iterator[Notice]:
    status, name = run.status, _title_of(run)
    if status.finished:
        yield _ending_of(run)
        return
    if found := status.diagnosis:
        key, what = (
            ("slow", "is slow") if found.reason == _SLOW_HOST else (f"{HUNG}-{status.attempt}", "hangs")
        )
        lines = [plain(found.message), *_at_fault(found.culprits), *_whose(run)]
        yield Notice(key, f"{name} {what}: {plain(found.reason)}", lines, _command("why", run))
    for one in status.findings or () if with_findings else ():
        key = f"finding-{labels.digest(repr(one.identity))}"
        lines = [plain(one.message), *_at_fault(one.culprits), *_whose(run)]
        yield Notice(key, f"{name} has a finding: {plain(one.reason)}", lines, _command("status", run))


def of_sweep(name: str, members: Sequence[TPURun]) -> Notice:
    """A rerun counts in place of the run that it repeats."""
    runs = not_rerun(members)
    namespace = runs[0].metadata.namespace
    failed = [run for run in runs if run.status.phase is RunPhase.FAILED]
    lines = [plain(f"{run.metadata.name} failed: {run.status.message}", 300) for run in failed[:_NAMED]]
    findings = Counter(reason for run in runs for reason in {one.reason for one in run.status.findings or ()})
    lines += [plain(f"Findings: {listed(f'{one} in {count:,}' for one, count in findings.items())}.")] * bool(
        findings
    )
    command = f"kubectl tpu runs -n {namespace} -l {in_a_command(labels.SWEEP)}={in_a_command(name)}"
    title = f"The sweep {plain(f'{namespace}/{name}')} has ended: {count_by_phase(runs)}"
    return Notice(
        ENDED,
        title,
        [*lines, *_lowest_loss(runs), *_whose(runs[-1], with_system=False)],
        command,
        bool(failed or findings),
    )


def of_system(system: TPUSystem, idle_seconds: int, now: float) -> Iterator[Notice]:
    status, metadata = system.status, system.metadata
    name, words = (
        plain(f"{metadata.namespace}/{metadata.name}"),
        f"-n {metadata.namespace} {in_a_command(metadata.name)}",
    )
    if status.phase is Phase.FAILED and (cause := status.condition("Stalled")):
        failure = status.last_failure
        culprits = failure.culprits if failure and failure.epoch == status.epoch else ()
        title = f"The system {name} has failed: {plain(cause.reason)}"
        lines = [plain(cause.message), *_at_fault(culprits)]
        yield Notice(
            f"failed-{cause.last_transition_time:.0f}-{status.epoch}",
            title,
            lines,
            f"kubectl tpu status {words}",
        )
    chips = status.chip_time.all_chips if status.chip_time else 0
    if chips and status.idle_since and now >= status.idle_since + idle_seconds:
        title = f"The system {name} has held {chips:,} idle chips for {_time(now - status.idle_since)}"
        held = status.held_outputs
        lines = [plain(held.describe(metadata.name) if held else "No run has used them, and none waits.")]
        yield Notice(f"idle-{status.idle_since:.0f}", title, lines, f"kubectl tpu shutdown {words}")


def _ending_of(run: TPURun) -> Notice:
    status, name = run.status, _title_of(run)
    lines = [plain(f"Finding {one.reason}: {one.message}", 300) for one in (status.findings or ())[:_NAMED]]
    if numbers := status.reported:
        lines.append(
            plain("Reported: " + ", ".join(f"{key} {float(text):.6g}" for key, text in numbers.items()))
        )
    lines += _whose(run)
    if status.phase is RunPhase.FAILED:
        culprits = status.failure.culprits if status.failure else ()
        lines = [plain(status.message or ""), *_last_words(status), *_at_fault(culprits), *lines]
        return Notice(ENDED, f"{name} has failed: {plain(status.reason or '')}", lines, _command("why", run))
    took = (
        f" after {_time(status.completion_time - status.start_time)}"
        if status.start_time and status.completion_time
        else ""
    )
    if failure := status.failure:
        lines.insert(
            0, plain(f"Attempt {failure.attempt} ended with {failure.reason}: {failure.message}", 300)
        )
    what = "has succeeded" if status.phase is RunPhase.SUCCEEDED else "was cancelled"
    return Notice(ENDED, f"{name} {what}{took}", lines, _command("status", run), bool(status.findings))


def _last_words(status: RunStatus) -> list[str]:
    """For a program that gave its cause and no traceback."""
    failure = status.failure
    output = failure.output if failure and failure.reason == status.reason == Reason.PROGRAM_FAILED else None
    last = (output or "").strip().rpartition("\n")[2].strip()
    return [plain(f"Its last line: {last}", 300)] if last not in (status.message or "") else []


def _lowest_loss(runs: Sequence[TPURun]) -> list[str]:
    losses = {}
    for run in runs:
        with suppress(LookupError):
            loss = float((run.status.reported or {})["loss"])
            if run.status.phase is RunPhase.SUCCEEDED and not math.isnan(loss):
                losses[loss] = run
    if not losses:
        return []
    best = losses[min(losses)]
    values = " ".join(
        f"{key}={value}" for key, value in (best.spec.sweep.values if best.spec.sweep else {}).items()
    )
    return [plain(f"The lowest loss is {min(losses):.6g}, in {best.metadata.name}. {values}")]


def _title_of(run: TPURun) -> str:
    return f"The run {plain(f'{run.metadata.namespace}/{run.metadata.name}')}"


def _command(verb: str, run: TPURun) -> str:
    return f"kubectl tpu {verb} -n {run.metadata.namespace} {in_a_command(run.metadata.name)}"


def _whose(run: TPURun, with_system: bool = True) -> list[str]:
    facts = {"Owner": run.spec.owner, "System": with_system and run.system}
    return [plain(f"{name}: {text}", 300) for name, text in facts.items() if text]


def _at_fault(culprits: Sequence[Culprit]) -> list[str]:
    return [plain(f"At fault: {listed(culprit_names(culprits), limit=_NAMED)}.")] if culprits else []


def _time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
