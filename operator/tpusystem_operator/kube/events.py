"""Posts Kubernetes events in the background. They are only informative, so nothing waits for them."""

import asyncio
import logging
import time
from collections import deque

from tpusystem.api.common import API_VERSION, Json, rfc3339
from tpusystem.model import labels
from tpusystem_operator.decisions.state.decision import NewEvent
from tpusystem_operator.kube.client import FIELD_MANAGER, ApiError, Kube
from tpusystem_operator.kube.resources import EVENTS

log = logging.getLogger(__name__)

_BACKLOG_OF_A_NAMESPACE = 2000
_MESSAGE_LIMIT = 1024


class Events:
    def __init__(self, api: Kube) -> None:
        self._api = api
        self._backlogs: dict[str, deque[Json]] = {}
        self._posters: set[asyncio.Task[None]] = set()

    def add(self, event: NewEvent) -> None:
        about, kind, now = event.about.metadata, type(event.about).__name__, rfc3339(time.time())
        fields = {
            "kind": kind,
            "namespace": about.namespace,
            "resource": about.name,
            "reason": event.reason.value,
        }
        log.log(logging.WARNING if event.warning else logging.INFO, "%s", event.message, extra=fields)
        subject = {"apiVersion": API_VERSION, "kind": kind, "name": about.name, "uid": about.uid}
        if about.namespace not in self._backlogs:
            # Each namespace has its own backlog, so one team's flood drops and delays only its own events.
            self._backlogs[about.namespace] = deque(maxlen=_BACKLOG_OF_A_NAMESPACE)
            poster = asyncio.create_task(self._post(about.namespace))
            self._posters.add(poster)
            poster.add_done_callback(self._posters.discard)
        self._backlogs[about.namespace].append(
            {
                # Events of one second are listed by name.
                "metadata": {"name": f"{labels.shorten(about.name)}.{time.time_ns():x}"},
                "involvedObject": subject | {"namespace": about.namespace},
                "reason": event.reason.value,
                "message": event.message[:_MESSAGE_LIMIT],
                "type": "Warning" if event.warning else "Normal",
                "source": {"component": FIELD_MANAGER},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def _post(self, namespace: str) -> None:
        backlog = self._backlogs[namespace]
        while backlog:
            event = backlog.popleft()
            try:
                await self._api.call("POST", EVENTS.path(namespace), event)
            except Exception as error:
                unforeseen = not isinstance(error, ApiError)
                log.warning("Dropped the event %s: %s", event["reason"], error, exc_info=unforeseen)
        del self._backlogs[namespace]
