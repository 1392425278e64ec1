"""What the supervisor says to a runtime, and what the runtime reports."""

from dataclasses import dataclass

from tpusystem.model.deep_checks import DeepCheckReport, DeepCheckTerms
from tpusystem.model.hosts import HostDevices
from tpusystem.model.orders import Launch
from tpusystem.model.reports import Fault, Stage
from tpusystem_agent.ipc.channel import Message


@dataclass(frozen=True)
class OpenChips(Message):
    """A runtime's first message. It joins its peers, opens the chips and runs the first round of checks."""

    launch: Launch
    variables: dict[str, str]
    saved_checks: str
    """The pod's folder for the checks' compiled code."""
    shared_checks: str | None
    """The same, for all pods that share a compilation cache."""
    read_shared_checks: bool


@dataclass(frozen=True)
class RunChecks(Message):
    check_round: int


@dataclass(frozen=True)
class RunDeepCheck(Message):
    terms: DeepCheckTerms


@dataclass(frozen=True)
class RunProgram(Message):
    """Makes the runtime a Warm run's program. A descriptor, if there is one, is its standard input."""

    command: tuple[str, ...]
    variables: dict[str, str]
    directory: str
    code: tuple[str, ...]
    """The folders that its own modules are imported from."""
    packages: str | None
    """The folder of its requirements."""


@dataclass(frozen=True)
class ShutDown(Message):
    """The runtime leaves JAX's coordination service in order, and exits."""


@dataclass(frozen=True)
class StageReached(Message):
    stage: Stage


@dataclass(frozen=True)
class ChipsOpened(Message):
    host: HostDevices


@dataclass(frozen=True)
class ChecksPassed(Message):
    check_round: int
    rates: dict[str, float]


@dataclass(frozen=True)
class DeepCheckEnded(Message):
    report: DeepCheckReport


@dataclass(frozen=True)
class Failed(Message):
    fault: Fault
