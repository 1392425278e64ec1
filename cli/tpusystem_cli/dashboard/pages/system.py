"""One system: its mesh, its checks, its spares and its events."""

from collections.abc import Iterator
from dataclasses import dataclass

from flask import Blueprint, render_template, request

from tpusystem.api.common import Culprit, unix_time
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.watching import MOST_SURVEYED_WORKERS, Survey
from tpusystem.client.diagnostics.explanation import from_system
from tpusystem.client.diagnostics.surveys import SURVEY_SECONDS
from tpusystem.client.errors import NotFound
from tpusystem.client.kube.kinds import EVENTS
from tpusystem.client.kube.server import Resource
from tpusystem.model.run_folders import worker_name
from tpusystem_cli.console.terminal import Styled
from tpusystem_cli.dashboard.figures.mesh import LEVELS, mesh_of
from tpusystem_cli.dashboard.pages.context import cluster, namespace
from tpusystem_cli.views.survey import READINGS
from tpusystem_cli.views.system import SHOWN_WORKERS, facts_of, is_sound

_READINGS = {
    "step_seconds": "Step time",
    "late_seconds": "Lateness",
    "launches": "Launches",
    "cpu_cores": "CPU cores",
    "memory_bytes": "Memory",
    "hbm_bytes": "HBM",
    "duty_cycle_percent": "Duty cycle",
}
_SHOWN_EVENTS = 25
_SURVEY_PAUSE_SECONDS = 10
# Each answer rewrites the system's status, which is large then.
_SURVEY_PAUSE_SECONDS_IF_LARGE = 60


@dataclass(frozen=True, order=True)
class Event:
    time: float
    version: int
    is_warning: bool
    reason: str
    message: str


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/systems/<name>", "system", _system)


def _system(name: str) -> str:
    here = namespace()
    if not (system := here.systems.find(name)):
        raise NotFound(f"There is no system {name} in the namespace {here.name}. It may have been deleted.")
    status, uid = system.status, system.metadata.uid
    run = here.runs.find(status.active_run.name) if status.active_run else None
    hosts = sum(len(one.workers or ()) for one in status.slices or ())
    read = None
    if status.pods and hosts:
        pause = _SURVEY_PAUSE_SECONDS if hosts <= MOST_SURVEYED_WORKERS else _SURVEY_PAUSE_SECONDS_IF_LARGE
        read = cluster().read(
            ("survey", uid, status.epoch, status.active_run),
            lambda: here.client.surveys.of_system(system, SURVEY_SECONDS),
            pause,
        )
    survey = read.value if read else None
    known = [one for one in _READINGS if survey and getattr(survey.median, one) is not None]
    reading = (
        wanted
        if (wanted := request.args.get("reading", "")) in _READINGS
        else next(iter(known), "memory_bytes")
    )
    server, path = cluster().server, EVENTS.path(here.name)
    return render_template(
        "system.html",
        system=system,
        status=status,
        run=run,
        why=from_system(system),
        is_sound=is_sound(system),
        facts=[(label, text.text if isinstance(text, Styled) else text) for label, text in facts_of(system)][
            1:
        ],
        read=read,
        survey=survey,
        readings=_READINGS,
        known=known,
        reading=reading,
        spell={one: READINGS[one][1] for one in _READINGS},
        mesh=mesh_of(status, survey, reading, _culprits(system, run, survey)),
        levels=LEVELS,
        shown_workers=SHOWN_WORKERS,
        name_of=lambda one: worker_name(one.slice, one.worker, len(status.slices or ())),
        events=cluster().read(
            ("events", uid),
            lambda: _newest(server.items(path, fieldSelector=f"involvedObject.uid={uid}")),
            0.9,
        ),
    )


def _culprits(system: TPUSystem, run: TPURun | None, survey: Survey | None) -> Iterator[Culprit]:
    """Those of the present, or else that of the last failure."""
    diagnoses = (run and run.status.diagnosis, survey and survey.diagnosis)
    present = [culprit for one in diagnoses if one for culprit in one.culprits]
    present += (culprit for one in (run and run.status.findings) or () for culprit in one.culprits)
    failure = system.status.last_failure
    yield from present or (failure.culprits if failure else ())


def _newest(events: Iterator[Resource]) -> list[Event]:
    found = (
        Event(
            unix_time(
                one.get("lastTimestamp") or one.get("eventTime") or one["metadata"]["creationTimestamp"]
            ),
            int(one["metadata"]["resourceVersion"]),
            one.get("type") == "Warning",
            one.get("reason", ""),
            one.get("message", ""),
        )
        for one in events
    )
    return sorted(found, reverse=True)[:_SHOWN_EVENTS]
