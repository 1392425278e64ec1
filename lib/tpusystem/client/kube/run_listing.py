"""A system's runs as they are stored. They are not parsed, so that a malformed one still counts."""

from contextlib import suppress

from tpusystem.api.common import Metadata, unix_time
from tpusystem.api.run import RunPhase, queue_order
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.server import Resource, Server
from tpusystem.model import labels


def runs_on(server: Server, namespace: str, system: str) -> list[Resource]:
    """Returns the runs that name the system, and those with a selector that are or last were on it."""
    return [run for run in server.items(RUNS.path(namespace)) if system_of(run) == system]


def runs_with_code_in(server: Server, namespace: str, store: str) -> list[Resource]:
    """`store` is a system's name, or the one that all runs with a selector share."""
    runs = (run for run in server.items(RUNS.path(namespace)) if "archive" in run["spec"])
    return [run for run in runs if (run["spec"].get("system") or labels.ANY_SYSTEM) == store]


def system_of(run: Resource) -> str:
    """Computes `TPURun.system` for a run that has not been parsed."""
    status = run.get("status", {})
    latest = (status.get("history") or [{}])[-1]
    return str(run["spec"].get("system") or status.get("system") or latest.get("system", ""))


def place_in_queue(run: Resource) -> tuple[float, float, int, str]:
    queued_time = None
    with suppress(ValueError):
        queued_time = unix_time(run.get("status", {}).get("queuedTime"))
    return queue_order(Metadata.model_validate(run["metadata"]), queued_time)


def latest_start(run: Resource) -> str:
    """Returns when its latest attempt began, as text that sorts by time, or "" if it has had none."""
    status = run.get("status", {})
    return str((status.get("history") or [{}])[-1].get("start") or status.get("startTime", ""))


def is_running(run: Resource) -> bool:
    return bool(run.get("status", {}).get("phase") == RunPhase.RUNNING)


def is_finished(run: Resource) -> bool:
    return run.get("status", {}).get("phase") in (RunPhase.SUCCEEDED, RunPhase.FAILED, RunPhase.CANCELLED)
