"""One run: its health, its timeline, its curves, its log, its stacks and its outputs."""

import shlex
import time
from collections.abc import Mapping, Sequence

from flask import Blueprint, render_template

from tpusystem.api.common import Culprit, StackGroup
from tpusystem.api.run import RunPhase, RunStatus, TPURun
from tpusystem.client.diagnostics.explanation import Explanation, from_run
from tpusystem.client.runs.positions import positions
from tpusystem.client.runs.results import reported_numbers
from tpusystem.model import labels
from tpusystem.model.curves import STEP, Curves
from tpusystem_cli.dashboard.figures import curves
from tpusystem_cli.dashboard.figures.timeline import KINDS, Timeline
from tpusystem_cli.dashboard.pages import actions, outputs
from tpusystem_cli.dashboard.pages.context import axes, cluster, curves_of, namespace, run_named
from tpusystem_cli.dashboard.state.jobs import Job
from tpusystem_cli.views.quantities import share
from tpusystem_cli.views.run import checkpoint_text, holds_any, owner_facts

_MOST_ATTEMPTS = 100


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/runs/<name>", "run", _run)


def _run(name: str) -> str:
    run = run_named(name)
    status, read, why = run.status, curves_of(run), from_run(run)
    history, jobs = read.value or {}, cluster().jobs
    asked = next((job for job in jobs.of(run.metadata.uid, "stacks") if _is_current(job, status)), None)
    timeline = Timeline(status, history, time.time())
    system = namespace().systems.find(run.system)
    return render_template(
        "run.html",
        run=run,
        status=status,
        why=why,
        tone=_tone(status, why),
        position=_position(run),
        system=system,
        sweep=run.metadata.labels.get(labels.SWEEP),
        actions=actions.open_to(run),
        reported=_latest_numbers(status, history),
        checkpoint=checkpoint_text(status),
        useful=_useful(status, timeline),
        timeline=timeline,
        kinds=KINDS,
        curves=read,
        charts=[
            curves.of_a_run(one, history, status.start_time or 0, axes()) for one in curves.names_in(history)
        ],
        attempts={"": "all"} | {one: one for one in range(status.attempt, 0, -1)[:_MOST_ATTEMPTS]},
        asked=asked,
        stacks=_stacks(status, asked),
        outputs=outputs.listing_of(run),
        downloads=jobs.of(run.metadata.uid, "download"),
        profiles=jobs.of(run.metadata.uid, "profile"),
        command=shlex.join(run.spec.command),
        facts=list(owner_facts(run)),
    )


def _tone(status: RunStatus, why: Explanation) -> str:
    if status.phase is RunPhase.FAILED or (
        status.phase is RunPhase.RUNNING and (status.diagnosis or why.culprits)
    ):
        return "bad"
    if why.findings or status.paused:
        return "doubtful"
    return "good" if status.phase in (RunPhase.RUNNING, RunPhase.SUCCEEDED) else "plain"


def _position(run: TPURun) -> str:
    if run.status.phase is not RunPhase.QUEUED:
        return ""
    here = namespace()
    return str(positions([run], here.runs.all(), here.systems.all()).get(run.metadata.name, ""))


def _latest_numbers(status: RunStatus, history: Mapping[int, Curves]) -> dict[str, float]:
    """While the run goes on, its curves are ahead of its status."""
    numbers = reported_numbers(status)
    of_attempt = {} if status.finished else history.get(status.attempt, {})
    latest = {name: points[-1] for name, points in of_attempt.items() if points and name in numbers}
    numbers |= {name: point.value for name, point in latest.items()}
    # After a restart, status may still have the last attempt's higher step.
    if latest and (step := max(latest.values(), key=lambda point: point.time).step) is not None:
        numbers[STEP] = int(step) if step == int(step) else step
    return numbers


def _useful(status: RunStatus, timeline: Timeline) -> str | None:
    """Status counts the waits between attempts too, but is written only now and then."""
    seconds = {kind: getattr(status.time, kind) or 0 for kind in KINDS} if status.time else {}
    if status.phase is RunPhase.RUNNING and len(timeline.bars) == status.attempt and seconds:
        seconds = (
            dict.fromkeys(KINDS, 0)
            | timeline.totals()
            | {"lost": max(seconds["lost"], timeline.totals().get("lost", 0))}
        )
    if not (total := sum(seconds.values())):
        return None
    useful, unknown = seconds["running"], seconds["unknown"]
    return share(useful, total) + f" to {share(useful + unknown, total)}" * bool(unknown)


def _is_current(job: Job, status: RunStatus) -> bool:
    """Stacks from before this attempt, or from before a hang, would mislead."""
    since = [record.start for record in status.history or ()] + [status.diagnosis and status.diagnosis.since]
    return status.phase is RunPhase.RUNNING and all(job.started_at >= moment for moment in since if moment)


def _stacks(status: RunStatus, asked: Job | None) -> tuple[str, list[tuple[StackGroup, bool]]]:
    """Where they come from, and each with whether it is a culprit's. Those come first, then the rarest."""
    groups: Sequence[StackGroup] = ()
    culprits: Sequence[Culprit] = status.diagnosis.culprits if status.diagnosis else ()
    origin = ""
    if asked and asked.stacks:
        origin, groups = (
            f"The workers sent these at {time.strftime('%X', time.localtime(asked.started_at))}.",
            asked.stacks,
        )
    elif status.diagnosis and status.diagnosis.stacks:
        origin, groups = "These were taken for the diagnosis.", status.diagnosis.stacks
    elif (failure := status.failure) and failure.stacks:
        origin = f"These were saved when attempt {failure.attempt} ended with {failure.reason}."
        groups, culprits = failure.stacks, failure.culprits
    marked = ((group, holds_any(group, culprits)) for group in groups)
    return origin, sorted(marked, key=lambda one: (not one[1], one[0].count))
