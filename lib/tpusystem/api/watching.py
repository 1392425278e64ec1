"""What status says of a running program: its pace, what holds it up, and where its time goes."""

from tpusystem.api.common import Culprit, Model, StackGroup, Timestamp

MOST_SURVEYED_WORKERS = 256


class Progress(Model):
    launches: int
    """How many computations that span all hosts every worker has launched."""
    program: str | None = None
    """The name of the computation that makes a step."""
    step_seconds: float | None = None
    """The mean time between its latest launches."""


class Diagnosis(Model):
    reason: str
    """`HostStuck`, `ProgramsDiverged`, `SlowHost`, `AllWaiting` or `HostLeft`."""
    message: str
    """The same for people."""
    culprits: tuple[Culprit, ...] = ()
    """The workers at fault. Empty when the evidence singles out none."""
    since: Timestamp | None = None
    """When the run stopped moving. Absent for `SlowHost`."""
    launch: int | None = None
    """The launch that holds it up, counted from 1 in each attempt."""
    place: str | None = None
    """The line of the program where the first culprit is, or else where most workers are."""
    stacks: tuple[StackGroup, ...] | None = None
    """Where the workers are."""


class RunTime(Model):
    queued: int = 0
    """Waiting for the first attempt, and for the next after giving way to a higher priority."""
    starting: int = 0
    """From each attempt's start to its first launch, less compiling."""
    compiling: int = 0
    """Tracing and compiling."""
    running: int = 0
    """The rest of each attempt. All of it, for a program that launches nothing."""
    lost: int = 0
    """Hangs, stopping after a failure, and the wait for the next attempt."""


class Accounting(Model):
    since: Timestamp
    """When the present attempt, or the wait for the next, began."""
    before: RunTime
    """`time` as it was then."""
    hung_seconds: int = 0
    """Spent in this attempt's hangs that are over."""
    written: Timestamp | None = None
    """When `progress` was last written."""


class Readings(Model):
    launches: int | None = None
    """Of computations that span all hosts."""
    step_seconds: float | None = None
    """The mean time between its latest steps."""
    late_seconds: float | None = None
    """For how much of a step its devices wait for it."""
    cpu_cores: float | None = None
    """The CPU that its processes use."""
    memory_bytes: int | None = None
    """The memory that they hold."""
    hbm_bytes: int | None = None
    """In use on its fullest device."""
    hbm_limit_bytes: int | None = None
    """What that device has."""
    duty_cycle_percent: float | None = None
    """How much of the time its chips compute."""


class SurveyedWorker(Culprit):
    answered: bool = True
    """False when its agent did not answer in time, or is too old to."""
    readings: Readings = Readings()
    """What could not be read is absent."""
    unusual: tuple[str, ...] | None = None
    """The names of the readings in which it stands out from the rest."""


class Survey(Model):
    request: str
    """The value of the `tpusystem.dev/survey` annotation that this answers."""
    run: str | None = None
    """The run that held the system."""
    message: str
    """How things stood, for people."""
    diagnosis: Diagnosis | None = None
    """What held the run up, if anything did."""
    warning: str | None = None
    """Why the answer is incomplete, if it is."""
    hosts: int = 0
    """How many workers were asked."""
    median: Readings = Readings()
    """Over all that answered."""
    workers: tuple[SurveyedWorker, ...] = ()
    """The most unusual first, and at most 256."""
