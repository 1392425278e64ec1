"""Works out from the processes' events which of them count, and how each has ended. It does no I/O."""

from collections.abc import Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpusystem_agent.failures.exit_note import Note
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.events import Event, Exiting, UsesJax

# Python exits with this, in place of its own status, when it cannot flush its output.
_CANNOT_FLUSH = 120


class EarlyError(NamedTuple):
    """The failure of a process that had not come as far as importing JAX."""

    note: Note
    has_crashed: bool
    """It was an uncaught exception, and no Python program had started the process."""
    script: str
    path: tuple[str, ...]
    reaches_jax: bool


@dataclass
class Ledger:
    entries: dict[int | str, Note] = field(default_factory=dict)
    """By the process's id or, for a program that could not start, by its target."""
    keys: dict[int, int | str] = field(default_factory=dict)
    """Which entry each process writes to."""
    undecided: dict[int, Exiting] = field(default_factory=dict)
    """The processes whose exit code has yet to come."""
    superseded: Note | None = None
    """The latest process that failed and was followed by another."""
    early_errors: dict[bool, EarlyError] = field(default_factory=dict)
    """The latest of a program, and under True the latest of a `python -c`."""
    last_start: float = 0
    """When the latest Python process started."""

    @property
    def notes(self) -> list[Note]:
        """The oldest news comes first."""
        kept = (note for note in self.entries.values() if note.stage != events.REPLACED)
        return sorted(kept, key=lambda note: note.time)

    @property
    def pids(self) -> set[int]:
        return {note.pid for note in self.entries.values()} | self.undecided.keys()


def updated(ledger: Ledger, news: Sequence[Event], gone: Set[int], hooked: Set[int]) -> Ledger:
    """`gone` are processes that have ended, and whose every event is known. `hooked` are all Pythons."""
    update = _Update(Ledger(**{name: copy(value) for name, value in vars(ledger).items()}), hooked)
    last_events = {event.pid: event for event in news}
    update.ended = set(gone) - last_events.keys()
    for event in news:
        update.apply(event)
        if last_events[event.pid] is event and event.pid in gone:
            update.ended.add(event.pid)
    # These crashed in Python's teardown, before the C library could say more.
    for pid in gone & update.ledger.undecided.keys():
        update.decide(pid, update.ledger.undecided[pid].status)
    return update.ledger


class _Update:
    def __init__(self, ledger: Ledger, hooked: Set[int]) -> None:
        self.ledger = ledger
        self.ended: set[int] = set()
        """The processes that had ended by the time of the event at hand."""
        self._hooked = hooked

    def apply(self, event: Event) -> None:
        match event:
            case events.Started():
                self.ledger.last_start = event.time
                # An earlier process may have had this id.
                self.ledger.keys.pop(event.pid, None)
            case UsesJax() if event.use == events.JOIN or not self._serves_a_joined_process(event):
                self._begin(event.pid, event, joined=event.use != events.IMPORT, stage=event.stage)
            case events.Reached():
                self._change(event, stage=event.stage, program=event.program)
            case events.LeftUnfinished():
                self._change(event, unfinished=event.message)
            case Exiting(is_certain=True):
                self._exit(event, event.status, event.error)
            case Exiting():
                self.ledger.undecided[event.pid] = event
            case events.Exited() if event.pid in self.ledger.undecided:
                self.decide(event.pid, event.status)
            case events.Exited():
                self._change(event, stage=events.ENDED, status=event.status)

    def decide(self, pid: int, status: int) -> None:
        event = self.ledger.undecided.pop(pid)
        status = event.status if status == _CANNOT_FLUSH else status
        self._exit(event, status, event.error if status == event.status else "")
        self._change(event, stage=events.ENDED)

    def _exit(self, event: Exiting, status: int, error: str) -> None:
        ledger = self.ledger
        if event.pid not in ledger.keys and event.target:
            if status and event.is_meant_for_jax:
                self._begin(event.target, event, joined=False, stage=events.RUNNING)
            elif event.target in ledger.entries:
                # The same program could not start before, and has now been tried again.
                self._supersede(event.target)
        if status and event.pid in ledger.keys:
            self._change(event, status=status, error=error, program=event.program)
        elif status and not event.is_worker and not self._serves_a_joined_process(event):
            name = "python -c" if event.is_inline else event.program
            note = Note(event.pid, name, False, events.ENDED, status, error, time=event.time)
            has_crashed = event.is_uncaught and self._hooked.isdisjoint(event.ancestors)
            script = event.script if status > 0 else ""
            ledger.early_errors[event.is_inline] = EarlyError(
                note, has_crashed, script, event.path, event.reaches_jax
            )

    def _begin(self, key: int | str, event: UsesJax | Exiting, joined: bool, stage: str) -> None:
        """The process takes the place of those that have ended, unless they joined and it has not."""
        for other_key, other in list(self.ledger.entries.items()):
            # One that ended after this one had started ran beside it, so this is no second try.
            is_earlier = other.time < event.started_at and other.pid in self.ended
            if other_key != key and is_earlier and (joined or not other.joined):
                self._supersede(other_key)
        if replaced := self.ledger.entries.get(key):
            self.ledger.keys.pop(replaced.pid, None)
        self.ledger.keys[event.pid] = key
        self.ledger.entries[key] = Note(event.pid, event.program, joined, stage, time=event.time)

    def _change(self, event: Event, **changes: Any) -> None:
        if (key := self.ledger.keys.get(event.pid)) is not None:
            self.ledger.entries[key] = self.ledger.entries[key]._replace(time=event.time, **changes)

    def _supersede(self, key: int | str) -> None:
        note = self.ledger.entries.pop(key)
        if self.ledger.keys.get(note.pid) == key:
            del self.ledger.keys[note.pid]
        if note.stage != events.REPLACED and note.has_failed(is_alive=False):
            self.ledger.superseded = note

    def _serves_a_joined_process(self, event: UsesJax | Exiting) -> bool:
        """As a data loader does. Its failures are for that process to deal with."""
        return any(note.joined and note.pid in event.ancestors for note in self.ledger.notes)
