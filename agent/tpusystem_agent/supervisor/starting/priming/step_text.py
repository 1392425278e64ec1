"""Priming steps as they travel from a member, through the operator, to a spare."""

import json
from collections.abc import Iterable
from contextlib import suppress

from tpusystem.model.reports import FIRST_IMPORTS_LIMIT
from tpusystem_agent.ipc.priming_steps import Step


def encoded(steps: Iterable[Step]) -> str:
    """A line for each of the first steps that fit into a report."""
    text = ""
    for step in steps:
        line = json.dumps(step if any(step[1:]) else step[:1], separators=(",", ":")) + "\n"
        if len(text) + len(line) > FIRST_IMPORTS_LIMIT:
            break
        text += line
    return text


def decoded(text: str) -> tuple[Step, ...]:
    """The steps before the first line that is none. Another pod wrote them, and may have masked a secret."""
    steps = []
    with suppress(ValueError, TypeError, RecursionError):
        for line in text.splitlines():
            module, *changes = json.loads(line)
            if not isinstance(module, str):
                break
            steps.append(Step(module, *(tuple(map(tuple, kind)) for kind in changes)))
    return tuple(steps)
