"""Decides how an epoch came out, from what was known at the moment that it ended."""

from dataclasses import dataclass

from tpusystem_agent.failures.diagnosis import Ending
from tpusystem_agent.failures.exit_note import Note


@dataclass(frozen=True)
class Facts:
    status: int | None
    """The main process's exit code, or minus its signal. None if the epoch was ended from outside."""
    has_started: bool = True
    """A program had started."""
    has_fault: bool = False
    is_session: bool = False
    session_has_ended: bool = False
    ending: Ending | None = None
    """How the recorded process left Python, if it has."""
    recorded_pid: int = 0
    hidden_failure: Note | None = None
    """The note of a process that failed, perhaps behind a wrapper that did not pass that on."""
    living: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Succeeded:
    pass


@dataclass(frozen=True)
class FailedWithStatus:
    status: int


@dataclass(frozen=True)
class FailedBehindAWrapper:
    note: Note


EpochOutcome = Succeeded | FailedWithStatus | FailedBehindAWrapper | None
"""None if there is nothing to add: the epoch was stopped, or its fault is reported already."""


def outcome_of(facts: Facts) -> EpochOutcome:
    if facts.status is None:
        return _failure_before_the_stop(facts)
    if facts.session_has_ended:
        return Succeeded()
    # A runtime must not exit by itself. Nor must one host of a session, which breaks it for the others.
    if facts.status or facts.is_session or not facts.has_started:
        return FailedWithStatus(facts.status)
    if facts.hidden_failure:
        return FailedBehindAWrapper(facts.hidden_failure)
    return None if facts.has_fault else Succeeded()


def _failure_before_the_stop(facts: Facts) -> EpochOutcome:
    # The process was failing already, and had only not exited yet.
    if facts.ending and facts.ending.status and facts.recorded_pid in facts.living:
        return FailedWithStatus(facts.ending.status)
    note = facts.hidden_failure
    return FailedBehindAWrapper(note) if note and note.joined and note.pid not in facts.living else None
