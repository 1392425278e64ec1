"""What one worker has seen of a program's checkpoints and steps. It travels in reports.

`worked` is always the seconds of this attempt that went neither to starting, nor to compiling, nor to
checkpoints.
"""

from dataclasses import dataclass

UNKNOWN_STEP = -1
MOST_RESTORES = 4
MOST_EARLIER_CHECKPOINTS = 4


@dataclass(frozen=True)
class StepMark:
    step: int
    worked: float


@dataclass(frozen=True)
class SavedCheckpoint:
    step: int
    worked: float
    """When its state was taken."""
    launch: int
    completed_at: float
    """By the host's clock."""
    in_memory: bool = False


@dataclass(frozen=True)
class Training:
    worked: float = 0
    can_save: bool = False
    """The program has made an Orbax checkpointer, or uses `tpusystem.checkpoints()`."""
    blocked_seconds: float = 0
    checkpoint: SavedCheckpoint | None = None
    """The one with the latest state, among those that are complete."""
    stored: SavedCheckpoint | None = None
    """The last that was completed in storage."""
    restored: tuple[int, ...] = ()
    """The steps of the first checkpoints that it read. Some may be of pretrained weights."""
    first_report: StepMark | None = None
    last_report: StepMark | None = None
    """Of a `step` that it gave to `tpusystem.report`."""
    stored_earlier: tuple[SavedCheckpoint, ...] = ()
    """Those before `stored`, for a finding that has to say which one is sound."""


def kind_of(training: Training | None) -> tuple[object, ...]:
    """A change in this value is reported at once. Saves to memory come too often for that."""
    training = training or Training()
    checkpoint = training.checkpoint
    return training.restored, checkpoint and (checkpoint.in_memory or checkpoint.completed_at)
