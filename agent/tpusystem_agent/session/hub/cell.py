"""Follows one request on all hosts: when it is over, when it never will be, and how to interrupt it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tpusystem.remote.packets import Packet, Topic
from tpusystem_agent.injected.recorder.recording import Position

STRANDED_SECONDS = 3
"""For this long a host may wait on a launch that another has finished the cell without."""
_LONE_ERROR_SECONDS = 5
_AGREEMENT_SECONDS = 10
_MOST_ERRORS = 8


@dataclass
class _Seen:
    position: Position
    since: float
    at: float


class Cell:
    def __init__(self, number: int, hosts: int, ask_seconds: float) -> None:
        self._number = number
        self._hosts = hosts
        self._ask_seconds = ask_seconds
        self._outcomes: dict[int, dict[str, Any]] = {}
        self._seen: dict[int, _Seen] = {}
        self._held: set[int] = set()
        self._sent: set[Topic] = set()
        self._asked_at: float | None = None
        self._interrupted_at: float | None = None
        self._raised_at: float | None = None

    def note(self, process: int, packet: Packet, now: float) -> None:
        if packet["number"] != self._number:
            return
        position, last = Position(**packet["position"]), self._seen.get(process)
        is_unmoved = last and replace(last.position, is_launching=position.is_launching) == position
        self._seen[process] = _Seen(position, last.since if last and is_unmoved else now, now)
        if packet.fields.get("is_held"):
            self._held.add(process)
        if packet.topic == Topic.DONE:
            self._outcomes[process] = packet.fields
            self._asked_at = self._asked_at or now
            if "error" in packet.fields:
                self._raised_at = self._raised_at or now

    def interrupt(self, now: float) -> None:
        self._interrupted_at = self._interrupted_at or now

    def for_the_hosts(self, now: float) -> Iterator[Packet]:
        if self._interrupted_at and (step := self._next_step(now - self._interrupted_at)):
            self._sent.add(Topic(step.topic))
            self._asked_at = now
            yield step
        elif self._asked_at and now >= self._asked_at + self._ask_seconds:
            self._asked_at = now
            yield Packet(Topic.ASK)

    def for_the_client(self, now: float) -> Packet | None:
        """DONE is the last."""
        waiting = self._waiting_in_vain()
        if any(self._seen[one].at - self._seen[one].since >= STRANDED_SECONDS for one in waiting):
            return self._packet(Topic.DONE, waiting=waiting, missing=self._missing(waiting))
        if len(self._outcomes) == self._hosts and not waiting:
            sizes = [self._outcomes[process].get("sizes") for process in range(self._hosts)]
            return self._packet(Topic.DONE, sizes=sizes)
        is_news = self._raised_at and not self._interrupted_at and Topic.RAISED not in self._sent
        if is_news and self._raised_at and now >= self._raised_at + _LONE_ERROR_SECONDS:
            self._sent.add(Topic.RAISED)
            return self._packet(Topic.RAISED)
        return None

    def _next_step(self, elapsed: float) -> Packet | None:
        if Topic.HOLD not in self._sent:
            return Packet(Topic.HOLD)
        if len(self._held) < self._hosts or Topic.SIGNAL in self._sent:
            return None
        positions = [seen.position for seen in self._seen.values()]
        counts = {position.launches for position in positions}
        if len(counts) == 1 and not any(position.is_launching for position in positions):
            return Packet(Topic.SIGNAL)
        if Topic.STOP_AT not in self._sent:
            return Packet(Topic.STOP_AT, {"launch": max(counts) + 1})
        is_overdue = elapsed > _AGREEMENT_SECONDS and not any(one.is_compiling for one in positions)
        return Packet(Topic.SIGNAL) if is_overdue else None

    def _waiting_in_vain(self) -> list[int]:
        """For a host that has left the cell."""
        if not self._outcomes:
            return []
        fewest = min(self._seen[process].position.launches for process in self._outcomes)
        return sorted(
            process
            for process, seen in self._seen.items()
            if (seen.position.is_pending and seen.position.launches > fewest)
            # Without an error, a thread of that host may yet come, as one that writes a checkpoint does.
            or (seen.position.is_at_barrier and self._raised_at)
        )

    def _missing(self, waiting: list[int]) -> list[int]:
        most = max(self._seen[process].position.launches for process in waiting)
        left = sorted(self._outcomes.keys() - set(waiting))
        behind = [process for process in left if self._seen[process].position.launches < most]
        return behind or [process for process in left if "error" in self._outcomes[process]]

    def _packet(self, topic: Topic, **fields: Any) -> Packet:
        groups: dict[tuple[str, ...], dict[str, Any]] = {}
        for process, outcome in sorted(self._outcomes.items()):
            if error := outcome.get("error"):
                groups.setdefault(tuple(error.values()), {**error, "processes": []})["processes"].append(
                    process
                )
        errors = list(groups.values())
        for error in errors[_MOST_ERRORS:]:
            error["traceback"] = ""
        return Packet(topic, {"number": self._number, "errors": errors, **fields})
