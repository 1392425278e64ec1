"""A scripted hang: the records that the command `hang RANK` makes light workers report."""

from dataclasses import replace

from tpusystem.model.records import (
    MOST_COMPUTATIONS,
    MOST_RECENT_LAUNCHES,
    Computation,
    Outcome,
    ProcessState,
    Record,
)
from tpusystem.model.reports import STACK_LIMIT

HANG = "hang"

_LAUNCHES = 1000
_SHAPES = ", ".join(["bfloat16[4096,14336]"] * 8)
_COMPUTATIONS = tuple(
    Computation(f"scripted_{number}", _SHAPES, f"{number:012}", f"{number:012}", number + 1)
    for number in range(MOST_COMPUTATIONS)
)


def summary(is_stuck: bool) -> Record:
    """Returns the record of a program that stopped too recently to raise an alarm."""
    return Record(
        ProcessState.ALIVE,
        process=1,
        launches=_LAUNCHES + (not is_stuck),
        last_launch=Outcome.FINISHED if is_stuck else Outcome.PENDING,
        finished_launches=_LAUNCHES,
        quiet_seconds=10,
        program=_COMPUTATIONS[0].name,
        step_seconds=0.5,
    )


def in_detail(is_stuck: bool) -> Record:
    """Returns a record that is as large as a real trainer's can be."""
    function = "next_batch" if is_stuck else "train"
    frame = f'  File "scripted.py", line 1 in {function}\n'
    return replace(
        summary(is_stuck),
        computations=_COMPUTATIONS,
        recent=(0,) * MOST_RECENT_LAUNCHES,
        stack=frame * (STACK_LIMIT // len(frame)),
        place=f"{function}, scripted.py:1",
    )
