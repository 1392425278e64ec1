"""What an epoch asks of its main process, whichever kind that is."""

# ruff: noqa: B027
# A subclass overrides only the methods that it needs.

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

from tpusystem.model.deep_checks import DeepCheckTerms
from tpusystem.model.orders import Launch
from tpusystem.model.records import Record
from tpusystem.model.reports import Fault
from tpusystem_agent.supervisor.epoch.attempt import PreparedProgram
from tpusystem_agent.supervisor.epoch.pod_services import PodServices
from tpusystem_agent.supervisor.monitoring.exits.evidence import ExitEvidence
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.reporter import Reporter
from tpusystem_agent.supervisor.stdio.output import OutputCopier


class StartFailed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class MainProcess(ABC):
    """Each kind starts a program. The other methods do nothing, unless a kind has a use for them."""

    def __init__(
        self,
        pod: PodServices,
        launch: Launch,
        reporter: Reporter,
        output: OutputCopier,
        events: ProgramEvents,
        on_spawn: Callable[[int, "asyncio.Future[int]"], None],
    ) -> None:
        """`on_spawn` is given the process's id and its exit, once that exit is to end the epoch."""
        self._pod = pod
        self._launch = launch
        self._reporter = reporter
        self._output = output
        self._events = events
        self._on_spawn = on_spawn

    @abstractmethod
    async def start_program(self, prepared: PreparedProgram) -> None:
        """Raises `OSError` if it cannot be started."""

    async def serve(self, evidence: ExitEvidence) -> None:
        """Starts the process ahead of any program, and reports what it says. Raises `StartFailed`."""

    def check(self, check_round: int) -> None:
        """Checks the chips again."""

    def check_deeply(self, terms: DeepCheckTerms) -> None:
        """Runs training steps on every chip, and times every link."""

    def ask_to_exit(self) -> None:
        """Ends the process in order, while it has no program."""

    def on_record(self, record: Record) -> None:
        """Is given each reading of the running program's record."""

    def with_hint(self, fault: Fault) -> Fault:
        """Adds a likely cause to the fault of the process's exit."""
        return fault

    def close(self) -> None:
        """Is called once the epoch has ended."""
