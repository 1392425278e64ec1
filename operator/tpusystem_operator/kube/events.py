"""Posts Kubernetes events in the background. They are a courtesy, so they hold nothing up."""

import asyncio
import contextlib
import logging
import time

from tpusystem.api.common import API_VERSION, rfc3339
from tpusystem.model import labels
from tpusystem_operator.decisions.snapshot import Event
from tpusystem_operator.kube.client import EVENTS, FIELD_MANAGER, ApiError, Json, Kube

log = logging.getLogger(__name__)

_BACKLOG = 5000
_MESSAGE_LIMIT = 1024


class Events:
    def __init__(self, api: Kube) -> None:
        self._api = api
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)

    def add(self, event: Event) -> None:
        about, kind, now = event.about.metadata, type(event.about).__name__, rfc3339(time.time())
        fields = {"kind": kind, "namespace": about.namespace, "resource": about.name, "reason": event.reason}
        log.log(logging.WARNING if event.warning else logging.INFO, "%s", event.message, extra=fields)
        subject = {"apiVersion": API_VERSION, "kind": kind, "name": about.name, "uid": about.uid}
        with contextlib.suppress(asyncio.QueueFull):
            self._queue.put_nowait(
                {
                    # Events of one second are listed by name.
                    "metadata": {"name": f"{labels.shorten(about.name)}.{time.time_ns():x}"},
                    "involvedObject": subject | {"namespace": about.namespace},
                    "reason": event.reason,
                    "message": event.message[:_MESSAGE_LIMIT],
                    "type": "Warning" if event.warning else "Normal",
                    "source": {"component": FIELD_MANAGER},
                    "firstTimestamp": now,
                    "lastTimestamp": now,
                    "count": 1,
                }
            )

    async def post_for_ever(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._api.call("POST", EVENTS.path(event["involvedObject"]["namespace"]), event)
            except ApiError as error:
                log.warning("Dropped the event %s: %s", event["reason"], error)
