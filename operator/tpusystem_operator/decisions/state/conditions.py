"""Writes conditions so that one that has not changed keeps its time."""

from collections.abc import Mapping
from typing import Literal

from tpusystem.api.common import Condition, Conditioned
from tpusystem_operator.reasons import Remark

ConditionState = tuple[bool | None, Remark]

_MESSAGE_LIMIT = 2048
_WORDS: dict[bool | None, Literal["True", "False", "Unknown"]] = {
    True: "True",
    False: "False",
    None: "Unknown",
}


def build_conditions(
    old: Conditioned, states: Mapping[str, ConditionState], generation: int, now: float
) -> tuple[Condition, ...]:
    conditions = []
    for kind, (holds, remark) in states.items():
        before = old.condition(kind)
        conditions.append(
            Condition(
                type=kind,
                status=_WORDS[holds],
                reason=remark.reason.value,
                message=remark.message[:_MESSAGE_LIMIT],
                last_transition_time=before.last_transition_time
                if before and before.status == _WORDS[holds]
                else now,
                observed_generation=generation,
            )
        )
    return tuple(conditions)
