"""A system's runs as they are stored. They are not parsed, so that a malformed one still counts."""

from contextlib import suppress

from tpusystem.api.common import Metadata, unix_time
from tpusystem.api.run import RunPhase, queue_order
from tpusystem.client.kinds import RUNS
from tpusystem.client.server import Resource, Server


def runs_on(server: Server, namespace: str, system: str) -> list[Resource]:
    return [run for run in server.items(RUNS.path(namespace)) if run["spec"]["system"] == system]


def place_in_queue(run: Resource) -> tuple[float, float, int, str]:
    queued_time = None
    with suppress(ValueError):
        queued_time = unix_time(run.get("status", {}).get("queuedTime"))
    return queue_order(Metadata.model_validate(run["metadata"]), queued_time)


def is_running(run: Resource) -> bool:
    return bool(run.get("status", {}).get("phase") == RunPhase.RUNNING)


def is_finished(run: Resource) -> bool:
    return run.get("status", {}).get("phase") in (RunPhase.SUCCEEDED, RunPhase.FAILED, RunPhase.CANCELLED)
