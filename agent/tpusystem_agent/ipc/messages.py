"""What the supervisor says to the fork server and the primed interpreter, and what they answer.

The runtime's messages are apart, so that the primed interpreter need not import orders and reports.
"""

from dataclasses import dataclass

from tpusystem_agent.ipc.channel import Message
from tpusystem_agent.ipc.priming_steps import Step


@dataclass(frozen=True)
class Imported(Message):
    """The fork server has imported JAX, or the primed interpreter a module."""

    package_folders: dict[str, int | None]
    """When each was last changed, as of before the import."""


@dataclass(frozen=True)
class GaveUp(Message):
    """Either child's answer when it could not do as it was asked."""

    problem: str


@dataclass(frozen=True)
class Fork(Message):
    """Its descriptors become the new runtime's channel, standard output and standard error."""


@dataclass(frozen=True)
class Forked(Message):
    pid: int


@dataclass(frozen=True)
class BeginPriming(Message):
    """A primed interpreter's first message."""

    directory: str
    """Where the program is expected to start."""
    files: str
    """The folder of every run's files."""
    empty: str
    """The folder that stands in for `directory` during the imports."""


@dataclass(frozen=True)
class ImportAhead(Message):
    step: Step

    def __post_init__(self) -> None:
        # JSON turns a named tuple into a list.
        object.__setattr__(self, "step", Step(*self.step))


@dataclass(frozen=True)
class StartOnTrial(Message):
    """Makes the primed interpreter a Primed run's program."""

    python: str
    command: tuple[str, ...]
    changes: dict[str, str | None]
    """They turn the variables that the interpreter was started with into the run's."""
    directory: str
    terms: str
    """As `Terms.encoded` gives them."""


@dataclass(frozen=True)
class TrialPassed(Message):
    """The program has reached all primed imports, and waits for `GoOn`."""


@dataclass(frozen=True)
class GoOn(Message):
    """The supervisor now reads the program's output, and will not start it over."""
