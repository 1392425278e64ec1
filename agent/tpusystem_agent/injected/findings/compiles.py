"""Notices a step that is compiled again and again, and which of its arguments is the cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tpusystem.model.observations import NAME_LIMIT
from tpusystem_agent.injected.findings.plans import Signature
from tpusystem_agent.ipc import events

# More than a program has buckets of lengths.
_FEWEST = 20
_FEWEST_IF_SLOW, _SLOW_SECONDS = 9, 120
_SMALLEST_SHARE = 0.1
_MOST_FUNCTIONS = 256


@dataclass
class _Streak:
    """Compilations whose arguments differ at most in their sizes."""

    structure: Sequence[tuple[str, int]]
    since: float
    shapes: Sequence[tuple[int, ...]]
    count: int = 0
    seconds: float = 0
    change: str = ""


class Compiles:
    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def note(
        self,
        signature: Signature,
        arguments: Sequence[Any],
        outputs: Sequence[Any],
        seconds: float,
        now: float,
    ) -> None:
        """At an executable's first launch. `seconds` went to tracing and compiling it."""
        arguments = arguments[max(len(arguments) - len(signature.inputs), 0) :]
        # What turns one array into another is a conversion, which is compiled for each weight in turn.
        if len(arguments) < 2 and not (
            arguments and any(getattr(one, "shape", None) == () for one in outputs)
        ):
            return
        shapes = [tuple(getattr(one, "shape", ())) for one in arguments]
        structure = [(str(getattr(one, "dtype", "")), len(getattr(one, "shape", ()))) for one in arguments]
        streak = self._streaks.pop(signature.source, None)
        if streak is None or streak.structure != structure:
            streak = _Streak(structure, now - seconds, shapes)
        self._streaks[signature.source] = streak
        if len(self._streaks) > _MOST_FUNCTIONS:
            del self._streaks[next(iter(self._streaks))]
        for name, old, new in zip(signature.inputs, streak.shapes, shapes, strict=False):
            if old != new:
                streak.change = f"{name[-NAME_LIMIT:]}, last from {list(old)} to {list(new)}"
                break
        streak.shapes, streak.count, streak.seconds = shapes, streak.count + 1, streak.seconds + seconds
        share = min(streak.seconds / max(now - streak.since, 1e-9), 1.0)
        fewest = _FEWEST_IF_SLOW if streak.seconds >= _SLOW_SECONDS else _FEWEST
        if streak.count >= fewest and share >= _SMALLEST_SHARE:
            events.send(events.CompiledAgain(signature.name, streak.count, round(share, 2), streak.change))
