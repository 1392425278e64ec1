"""Watches one resource or several, and survives dropped connections and restarts of the API server."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence

from tpusystem.client.errors import NotFound, Unreachable
from tpusystem.client.kube.decoding import decode
from tpusystem.client.kube.hangup import Hangup
from tpusystem.client.kube.kinds import ResourceKind
from tpusystem.client.kube.server import Resource, Server

# A connection can stop delivering events without an error, so none is trusted for longer than this.
_WATCH_SECONDS = 120
# For a reader who is shown the state as live.
_SHORT_WATCH_SECONDS = 15
_LONGEST_OUTAGE_SECONDS = 600
_PAUSE_SECONDS = 1


def watch(
    server: Server,
    kind: ResourceKind,
    resource: Resource,
    timeout: float | None = None,
    hangup: Hangup | None = None,
) -> Iterator[Resource]:
    """Yields `resource` and its later states, until the timeout. Raises `NotFound` once it is deleted."""
    metadata = resource["metadata"]
    path, selector = kind.path(metadata["namespace"]), f"metadata.name={metadata['name']}"
    deleted = NotFound(f"{kind.name} {metadata['name']} was deleted.")
    hangup = hangup or Hangup()
    last_contact = time.monotonic()
    deadline = last_contact + (math.inf if timeout is None else timeout)
    version = metadata["resourceVersion"]
    yield resource
    while (left := deadline - time.monotonic()) > 0 and not hangup.happened.is_set():
        try:
            if version is None:
                listing = server.get(path, fieldSelector=selector)
                last_contact, version = time.monotonic(), listing["metadata"]["resourceVersion"]
                if [item["metadata"]["uid"] for item in listing["items"]] != [metadata["uid"]]:
                    raise deleted
                yield listing["items"][0]
            for event in _events(server, path, {"fieldSelector": selector}, version, left, hangup):
                last_contact = time.monotonic()
                if event["type"] == "DELETED":
                    raise deleted
                yield event["object"]
        except Unreachable as error:
            _pause_after(error, last_contact, deadline, hangup)
        version = None


def watch_all(
    server: Server,
    kind: ResourceKind,
    namespace: str,
    selector: str,
    start: Sequence[Resource] = (),
    timeout: float = math.inf,
) -> Iterator[dict[str, Resource | None]]:
    """Yields all that have some labels, and then those that change: by name, with None for a deletion.

    A caller that has just created them passes them as `start`, in the order of their creation.
    """
    path, hangup, last_contact = kind.path(namespace), Hangup(), time.monotonic()
    deadline = last_contact + timeout
    present = {resource["metadata"]["name"] for resource in start}
    version = start[0]["metadata"]["resourceVersion"] if start else None
    if start:
        yield {resource["metadata"]["name"]: resource for resource in start}
    while version is None or time.monotonic() < deadline:
        try:
            if version is None:
                listing = server.get(path, labelSelector=selector)
                last_contact, version = time.monotonic(), listing["metadata"]["resourceVersion"]
                items = {item["metadata"]["name"]: item for item in listing["items"]}
                yield dict.fromkeys(present) | items
                present = set(items)
            if (left := deadline - time.monotonic()) <= 0:
                return
            for event in _events(server, path, {"labelSelector": selector}, version, left, hangup):
                last_contact, name = time.monotonic(), event["object"]["metadata"]["name"]
                present.add(name)
                yield {name: event["object"]}
                if event["type"] == "DELETED":
                    present.remove(name)
                    yield {name: None}
        except Unreachable as error:
            if time.monotonic() >= deadline:
                if version is None:
                    raise
                return
            _pause_after(error, last_contact, deadline, hangup)
        version = None


def list_and_watch(
    server: Server, kind: ResourceKind, namespace: str, hangup: Hangup
) -> Iterator[list[Resource] | Resource]:
    """Yields all of a kind, and then each event. It ends or raises when it has to begin again."""
    listing = server.get(path := kind.path(namespace))
    yield listing["items"]
    query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _SHORT_WATCH_SECONDS}
    version = listing["metadata"]["resourceVersion"]
    del listing
    while not hangup.happened.is_set():
        for batch in server.lines(
            path, query | {"resourceVersion": version}, _SHORT_WATCH_SECONDS + 5, hangup
        ):
            for event in map(decode, batch):
                if event["type"] == "ERROR":
                    return
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    yield event


def _pause_after(error: Unreachable, last_contact: float, deadline: float, hangup: Hangup) -> None:
    if time.monotonic() - last_contact > _LONGEST_OUTAGE_SECONDS:
        raise error
    hangup.happened.wait(min(_PAUSE_SECONDS, deadline - time.monotonic()))


def _events(
    server: Server, path: str, selector: Mapping[str, str], version: str, seconds: float, hangup: Hangup
) -> Iterator[Resource]:
    query = {
        "watch": "true",
        **selector,
        "resourceVersion": version,
        "timeoutSeconds": math.ceil(min(seconds, _WATCH_SECONDS)),
    }
    for batch in server.lines(path, query, silence=min(seconds, _WATCH_SECONDS + 10), hangup=hangup):
        for event in map(decode, batch):
            if event["type"] == "ERROR":  # The version is too old to go on from.
                return
            yield event
