"""The lines of a run's log that are in view."""

from typing import Any

from flask import Blueprint, request

from tpusystem.api.run import TPURun
from tpusystem.client.errors import ClusterError
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.console.terminal import count
from tpusystem_cli.dashboard.pages.context import Loading, cluster, namespace, run_named

_MOST_LINES = 200


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/runs/<name>/log", "log", _log)


def _log(name: str) -> dict[str, Any]:
    try:
        return _window(name)
    except (ClusterError, InvalidSpec, Loading) as error:
        return {"total": 0, "lines": [], "note": str(error)}


def _window(name: str) -> dict[str, Any]:
    run, query = run_named(name), request.args
    workers = Selection.parse(text) if (text := query.get("workers", "").strip()) else None
    if workers:
        _check(workers, run)
    log = cluster().log(run, workers)
    attempt, wanted = query.get("attempt", type=int), query.get("q", "")
    shown = min(max(query.get("count", 50, type=int), 1), _MOST_LINES)
    total, lines = log.window(query.get("first", type=int), shown, attempt and min(attempt, 2**31), wanted)
    if total != log.lines and (attempt or wanted):
        state = f"{total:,} of {count(log.lines, 'line')} match."
    elif log.lines or log.problem:
        state = f"{count(log.lines, 'line')}."
    elif log.is_complete:
        state = "There is no output."
    else:
        state = "Waiting for output." if run.status.attempt else "The run has not started."
    more = (
        "Reading on." if log.lines and run.status.finished and not (log.is_complete or log.problem) else None
    )
    return {
        "total": total,
        "lines": lines,
        "note": " ".join(filter(None, [state, more, log.problem, *log.gaps])),
    }


def _check(workers: Selection, run: TPURun) -> None:
    """Each worker takes a connection, so there is a limit."""
    system = namespace().systems.find(run.system)
    if storage := run.status.storage:
        workers.check(storage.slices, storage.hosts)
    elif system and (shape := system.status.shape):
        workers.check(shape.slices, shape.resolve().hosts)
