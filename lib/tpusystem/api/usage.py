"""What status records of the chips' time: each run its attempts, and each system all that it held."""

from enum import Enum

from tpusystem.api.common import Model, Timestamp


class AttemptRecord(Model):
    attempt: int
    """Its number."""
    system: str
    """The system that it ran on."""
    accelerator: str
    """That system's generation."""
    slices: int = 1
    """How many slices it had."""
    chips: int
    """How many chips it held. 0 with `platform: cpu`."""
    simulated: bool | None = None
    """True when CPU devices stood in for them."""
    start: Timestamp
    """When it began."""
    end: Timestamp | None = None
    """When it ended."""
    lost_seconds: int | None = None
    """The part of it that went to hangs, and to stopping after a failure."""
    checkpointing_seconds: int | None = None
    """The part in which it was blocked on checkpoints."""
    repeated_seconds: int | None = None
    """The part in which it did again what a restart had thrown away."""
    unknown_seconds: int | None = None
    """The part that may have been such."""
    starting_seconds: int | None = None
    """The part before its first launch, less compiling."""
    compiling_seconds: int | None = None
    """The part in which it traced and compiled."""
    input_wait_seconds: int | None = None
    """The part in which the chips waited for all hosts."""
    failure: str | None = None
    """The reason for which it ended, unless it succeeded or was cancelled."""
    culprit: str | None = None
    """The node that was at fault."""
    output_pod: str | None = None
    """The pod of JAX process 0."""
    output_worker: str | None = None
    """Its worker."""


class ChipActivity(str, Enum):
    RUNNING = "Running"
    RECOVERING = "Recovering"
    IDLE = "Idle"


class ChipPeriod(Model):
    start: Timestamp
    """When it began."""
    end: Timestamp
    """When it ended."""
    running: float = 0
    """Chip-seconds under runs."""
    recovering: float = 0
    """Chip-seconds from a failure until the system was Ready again."""
    spare: float = 0
    """Chip-seconds of the slices that stood by."""
    idle: float = 0
    """All other chip-seconds, such as those of starting and checking."""


class ChipTime(Model):
    chips: int
    """How many are under the members' pods now."""
    spare_chips: int = 0
    """How many are under the spares'."""
    activity: ChipActivity
    """What the members are doing."""
    since: Timestamp
    """When any of these last changed."""
    periods: tuple[ChipPeriod, ...] = ()
    """All time before that, in at most 32 periods. Older ones are longer."""

    @property
    def all_chips(self) -> int:
        return self.chips + self.spare_chips

    def latest_period(self, now: float) -> ChipPeriod:
        """Returns the period that has not ended yet."""
        end = max(now, self.since)
        seconds = {self.activity.value.lower(): round(self.chips * (end - self.since), 3)}
        spare = round(self.spare_chips * (end - self.since), 3)
        return ChipPeriod(start=self.since, end=end, spare=spare, **seconds)
