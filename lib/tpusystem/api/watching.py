"""What status says of a running program: its pace, what holds it up or is wrong, and where its time goes."""

from tpusystem.api.common import Culprit, Model, StackGroup, Timestamp
from tpusystem.model.findings import FindingReason

MOST_SURVEYED_WORKERS = 256
MOST_FINDINGS = 16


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


class Finding(Model):
    reason: str
    """Its kind: one of those that `ignoreFindings` takes."""
    message: str
    """What was found, and the next step to take."""
    culprits: tuple[Culprit, ...] = ()
    """The workers that it is about. Empty when it is the program's, on all hosts alike."""
    launch: int | None = None
    """The launch at which it was seen, counted from 1 in each attempt."""
    attempt: int = 0
    """The latest attempt that had it."""

    @property
    def identity(self) -> tuple[str, tuple[str | None, ...]]:
        """A run has each reason once, except that each chip with a flipped bit is news."""
        is_about_a_chip = self.reason == FindingReason.REPLICAS_DIFFER
        return self.reason, tuple(culprit.node for culprit in self.culprits if is_about_a_chip)


class RunTime(Model):
    queued: int = 0
    """Waiting for the first attempt, and for the next after giving way to a higher priority."""
    starting: int = 0
    """From each attempt's start to its first launch, less compiling."""
    compiling: int = 0
    """Tracing and compiling."""
    running: int = 0
    """The useful rest of each attempt, in which the run got further than before."""
    checkpointing: int | None = None
    """Blocked on saving and restoring. Absent when no checkpoints are seen, so that it is unknown."""
    input_wait: int = 0
    """In which the chips had nothing to do between steps. It is counted only while `InputBound` holds."""
    repeated: int = 0
    """Doing again what a restart threw away."""
    unknown: int = 0
    """After a restart, and either useful or repeated: nothing shows where the program went on from."""
    lost: int = 0
    """Hangs, stopping after a failure, and the wait for the next attempt."""


class StoredCheckpoint(Model):
    time: Timestamp
    """When it was completed."""
    step: int | None = None
    """Its step, if that is known."""


class Checkpoint(Model):
    time: Timestamp
    """When it was completed."""
    launch: int
    """The launch after which its state was taken, counted from 1 in each attempt."""
    attempt: int
    """The attempt that saved it."""
    step: int | None = None
    """Its step, if its folder's name or `tpusystem.checkpoints()` gives one."""
    in_memory: bool | None = None
    """True for a local checkpoint."""
    in_storage: StoredCheckpoint | None = None
    """Beside a local checkpoint, the last in storage. A run that resumes this one goes on from there."""


class WorkMark(Model):
    step: int
    """-1 if it is unknown."""
    seconds: float
    """How far the run had come then."""


class Work(Model):
    furthest: float = 0
    """How far any attempt has come, in seconds of training since the run's beginning."""
    checkpoint: WorkMark | None = None
    """The latest checkpoint."""
    first_report: WorkMark | None = None
    """The first `step` that the program reported."""
    last_report: WorkMark | None = None
    """The latest."""
    restored_at_first: tuple[int, ...] = ()
    """The steps of the checkpoints that the run began with, such as pretrained weights."""
    saves_are_seen: bool = False
    """The program has a checkpointer that tpusystem follows, and has saved in no other way."""


class Accounting(Model):
    since: Timestamp
    """When the present attempt, or the wait for the next, began."""
    before: RunTime
    """`time` as it was then."""
    hung_seconds: int = 0
    """Spent in this attempt's hangs that are over."""
    written: Timestamp | None = None
    """When `progress` was last written."""
    blocked_seconds: float | None = None
    """Spent in this attempt on checkpoints."""
    input_wait_seconds: float | None = None
    """Spent in this attempt with the chips waiting for all hosts."""
    work_before: Work | None = None
    """What earlier attempts have done."""
    work: Work | None = None
    """The same, with this attempt."""
    resumed_at: float | None = None
    """How far the run had come at the point from which this attempt went on, if that is known."""
    is_settled: bool | None = None
    """This attempt has run for long enough to show where it went on from, if it ever will."""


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
    findings: tuple[Finding, ...] | None = None
    """The run's."""
    warning: str | None = None
    """Why the answer is incomplete, if it is."""
    hosts: int = 0
    """How many workers were asked."""
    median: Readings = Readings()
    """Over all that answered."""
    workers: tuple[SurveyedWorker, ...] = ()
    """The most unusual first, and at most 256."""
