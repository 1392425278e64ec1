"""Sends what is due, then marks it in status. A restart between the two repeats a message, and loses none."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tpusystem.api.notifications import PATIENCE_SECONDS, Notifications
from tpusystem.api.run import TPURun
from tpusystem.model import labels
from tpusystem_operator.channels import Settings
from tpusystem_operator.decisions.state.decision import NewEvent
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.resources import SYSTEMS
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.notifications import delivery, due
from tpusystem_operator.notifications.delivery import Message, NotDelivered
from tpusystem_operator.notifications.due import Due, Subject
from tpusystem_operator.reasons import EventReason

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_LOOK_SECONDS_WITHOUT_CHANNELS = 10
_FIRST_RETRY, _LONGEST_RETRY = 2, 300
_MARKS_PER_LOOK = 50
_MOST_MARKS = 128


@dataclass
class _ChannelState:
    sending: "asyncio.Task[None] | None" = None
    not_before: float = 0
    failures: int = 0


class Notifier:
    def __init__(
        self,
        settings: Settings,
        addresses: Path,
        cache: Cache,
        writer: ApiWriter,
        events: Events,
        clock: Callable[[], float],
    ) -> None:
        self._settings = settings
        self._addresses = addresses
        self._cache = cache
        self._writer = writer
        self._events = events
        self._clock = clock
        self.channels: dict[str, _ChannelState] = defaultdict(_ChannelState)
        self._unmarked: dict[str, list[str]] = {}
        """By the subject's UID: what has been sent, and is not in its status yet."""

    async def notify_for_ever(self) -> None:
        while True:
            try:
                await self.look()
            except Exception:
                log.exception("Could not work out the notifications.")
            await asyncio.sleep(_LOOK_SECONDS if self._settings.channels else _LOOK_SECONDS_WITHOUT_CHANNELS)

    async def look(self) -> None:
        self._warn_of_unknown_channels()
        by_channel = defaultdict(list)
        for one in self._due():
            if one.notice and one.channel in self._settings.channels and not self._is_stale(one):
                by_channel[one.channel].append(one)
            else:
                self._note_sent(one)
        for channel, batch in by_channel.items():
            state = self.channels[channel]
            if self._clock() >= state.not_before and (state.sending is None or state.sending.done()):
                state.sending = asyncio.create_task(self._send(channel, state, batch))
        await self._write_marks()

    def _due(self) -> Iterator[Due]:
        now = self._clock()
        yield from due.for_runs(self._runs(), self._is_sent, now)
        yield from due.for_systems(self._cache.systems.values(), self._settings, self._is_sent, now)

    def _runs(self) -> Iterator[TPURun]:
        return (run for some in self._cache.runs.values() for run in some.values())

    def _is_sent(self, subject: Subject, mark: str) -> bool:
        told = subject.status.notifications
        return (told is not None and mark in told.sent) or mark in self._unmarked.get(
            subject.metadata.uid, ()
        )

    def _is_stale(self, one: Due) -> bool:
        subject = one.subjects[0]
        ended = subject.status.completion_time if isinstance(subject, TPURun) else None
        return ended is not None and self._clock() > ended + PATIENCE_SECONDS

    def _note_sent(self, one: Due) -> None:
        for subject in one.subjects:
            self._unmarked.setdefault(subject.metadata.uid, []).append(one.mark)

    def _warn_of_unknown_channels(self) -> None:
        """A run is warned by its own status."""
        for system in self._cache.systems.values():
            warning = system.spec.notify and self._settings.warning_for(
                system.metadata.namespace, system.spec.notify
            )
            if warning and not self._is_sent(
                system, (one := Due("", f"unknown-{labels.digest(warning)}", [system], None)).mark
            ):
                self._events.add(NewEvent(system, EventReason.UNKNOWN_CHANNEL, warning, warning=True))
                self._note_sent(one)

    async def _send(self, channel: str, state: _ChannelState, batch: Sequence[Due]) -> None:
        address = self._addresses / (self._settings.channels[channel].key or channel)
        try:
            await delivery.send(address, Message.of([one.notice for one in batch if one.notice]))
        except NotDelivered as error:
            message = f"The channel {channel} has not been told yet: {error}. It is tried again."
            log.warning("%s", message)
            for one in batch[:_MARKS_PER_LOOK] if not state.failures else ():
                self._events.add(NewEvent(one.subjects[0], EventReason.NOT_NOTIFIED, message, warning=True))
            state.not_before = self._clock() + min(
                _FIRST_RETRY * 2 ** min(state.failures, 10), _LONGEST_RETRY
            )
            state.failures += 1
        else:
            for one in batch:
                self._note_sent(one)
            state.not_before, state.failures = self._clock() + self._settings.pause_seconds, 0

    async def _write_marks(self) -> None:
        if not self._unmarked:
            return
        everything: list[Subject] = [*self._runs(), *self._cache.systems.values()]
        subjects = {one.metadata.uid: one for one in everything}
        self._unmarked = {uid: marks for uid, marks in self._unmarked.items() if uid in subjects}
        for uid in list(islice(self._unmarked, _MARKS_PER_LOOK)):
            marks = list(self._unmarked[uid])
            with contextlib.suppress(ApiError):
                await self._mark(subjects[uid], marks)
                del self._unmarked[uid][: len(marks)]
            # One whose status is refused goes to the back, so that it holds up no other.
            if rest := self._unmarked.pop(uid):
                self._unmarked[uid] = rest

    async def _mark(self, subject: Subject, marks: Sequence[str]) -> None:
        told = subject.status.notifications or Notifications()
        told = told.model_copy(update={"sent": tuple(dict.fromkeys([*told.sent, *marks]))[-_MOST_MARKS:]})
        if isinstance(subject, TPURun):
            await self._writer.write_run_status(
                subject, subject.status.model_copy(update={"notifications": told})
            )
        else:
            await self._writer.write_status(
                SYSTEMS, subject.metadata, subject.status.model_copy(update={"notifications": told})
            )
