"""What every page needs: its namespace, the things that its address names, and the frame around it."""

import time
from collections.abc import Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from flask import current_app, g, request

from tpusystem.api.run import TPURun
from tpusystem.client.errors import NotFound
from tpusystem.client.runs.curves import read_curves
from tpusystem.model.curves import Curves
from tpusystem_cli.dashboard.figures.curves import Axes
from tpusystem_cli.dashboard.state.cluster import Cluster, Namespace
from tpusystem_cli.dashboard.state.refreshed import Refreshed

_Row = TypeVar("_Row")

_PATIENCE_SECONDS = 2
_SETTLING_SECONDS = 30


class Loading(Exception):
    """The first answer of the cluster has yet to come."""


def take_namespace(_: str | None, values: dict[str, Any] | None) -> None:
    g.namespace = (values or {}).pop("namespace")


def add_namespace(_: str, values: dict[str, Any]) -> None:
    values.setdefault("namespace", g.get("namespace") or cluster().first_namespace)


def chosen_namespace() -> str:
    return request.args.get("namespace", "").strip().lower() or cluster().first_namespace


def cluster() -> Cluster:
    found: Cluster = current_app.config["CLUSTER"]
    return found


def namespace() -> Namespace:
    """Raises until its runs and systems have been listed once."""
    found, deadline = cluster().namespace(g.namespace), time.monotonic() + _PATIENCE_SECONDS
    for collection in (found.runs, found.systems):
        collection.has_answered.wait(max(deadline - time.monotonic(), 0))
        if not collection.is_listed:
            problem = collection.problem
            raise type(problem)(str(problem)) if problem else Loading(f"Reading the namespace {found.name}.")
    g.listed = found
    return found


def run_named(name: str) -> TPURun:
    if run := namespace().runs.find(name):
        return run
    raise NotFound(f"There is no run {name} in the namespace {g.namespace}. It may have been deleted.")


def curves_of(run: TPURun, wait: bool = True) -> Refreshed[dict[int, Curves]]:
    metadata, server = run.metadata, cluster().server
    is_settled = time.time() > (run.status.completion_time or time.time()) + _SETTLING_SECONDS
    return cluster().read(
        ("curves", metadata.uid),
        lambda: read_curves(server, metadata.namespace, metadata.name, metadata.uid),
        60 if is_settled or not run.status.attempt else 0.9,
        wait,
    )


def axes() -> Axes:
    return Axes(request.args.get("x") == "time", request.args.get("y") == "log")


def with_query(**changes: object) -> str:
    """This page's address, with some of its parameters changed."""
    query = {
        name: value for name, value in (request.args.to_dict() | changes).items() if value not in ("", None)
    }
    return f"?{urlencode(query, errors='surrogateescape')}"


class Paged(Generic[_Row]):
    def __init__(self, rows: Sequence[_Row], size: int) -> None:
        self.total = len(rows)
        self.pages = max(-(-len(rows) // size), 1)
        self.page = min(max(request.args.get("page", 1, type=int), 1), self.pages)
        self.rows = rows[(self.page - 1) * size : self.page * size]


class Frame:
    def __init__(self) -> None:
        self.namespace: str = g.get("namespace") or cluster().first_namespace
        self.namespaces = cluster().namespaces()
        self.address = cluster().server.address
        listed: Namespace | None = g.get("listed")
        collections = (listed.runs, listed.systems) if listed else ()
        self.outage = next(
            ((one.stale_since, str(one.problem)) for one in collections if one.stale_since), None
        )
        self.malformed = [str(error) for one in collections for error in one.malformed()]
