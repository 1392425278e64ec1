"""What a probe is, and what it is given to look at and to act on."""

# ruff: noqa: B027
# A subclass overrides only the methods that it needs.

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tpusystem.model.orders import Program
from tpusystem.model.records import Record
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader
from tpusystem_agent.supervisor.monitoring.session_timer import SessionTimer
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.reporter import Reporter
from tpusystem_agent.supervisor.stdio.console import Console
from tpusystem_agent.supervisor.stdio.output import OutputCopier


class EpochLifecycle(Protocol):
    @property
    def has_started(self) -> bool:
        """Whether a program has started."""

    @property
    def is_ending(self) -> bool: ...

    def stop(self, grace_seconds: float | None) -> None: ...


@dataclass(frozen=True)
class WatchedEpoch:
    lifecycle: EpochLifecycle
    paths: Paths
    children: Children
    reporter: Reporter
    output: OutputCopier
    events: ProgramEvents
    exits: ExitFollower


@dataclass(frozen=True)
class WatchedAttempt:
    program: Program
    is_first_process: bool
    console: Console | None
    session: SessionTimer | None
    on_record: Callable[[Record], None]


class Probe(ABC):
    """Looks at one aspect of an attempt, from the moment that it begins to be prepared."""

    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        self.epoch = epoch
        self.attempt = attempt
        self.reader = reader
        self.reporter = epoch.reporter

    @abstractmethod
    async def poll(self, living: list[Process]) -> None:
        """Is called once a second, until the epoch begins to end."""

    def survey(self) -> None:
        """Is called when the operator asks for all that the worker knows."""

    def finish(self) -> None:
        """Is called once, when the attempt's processes are gone."""

    def reset_hang_timer(self, seconds_ago: float = 0) -> None:
        """Also the stall timer. The operator sees neither a hang nor a stall while one worker does this."""
        self.reader.reset_hang_timer(seconds_ago)
        self.epoch.output.last_written = max(self.epoch.output.last_written, time.monotonic() - seconds_ago)
