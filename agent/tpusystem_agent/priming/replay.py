"""Goes through what a preloaded module did with the environment, at the moment when the program imports it.

What the module wrote is written then. What it read is compared, so no change is ignored silently.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tpusystem.model.commands import AGENT_VARIABLE_PATTERN, READ_AT_OPENING
from tpusystem.model.errors import listed
from tpusystem_agent import notices
from tpusystem_agent.priming.preloading import (
    Event,
    Imported,
    Read,
    Scanned,
    Written,
    changes_between,
    set_variable,
)

# These differ between attempts. A module that means one asks for it by name.
_OF_THE_ATTEMPT = re.compile(f"{AGENT_VARIABLE_PATTERN}|SLURM_|PYTHONPATH$")


def already_read(events: Mapping[str, Sequence[Event]], names: Iterable[str]) -> list[str]:
    """Those of the variables that any preloaded module may have read."""
    flat = [event for own in events.values() for event in own if not isinstance(event, Imported)]
    by_name = {event.name for event in flat if isinstance(event, Read)}
    prefixes = tuple({prefix for event in flat if isinstance(event, Scanned) for prefix in event.prefixes})
    found = (name for name in names if name in by_name or _is_covered(name, prefixes))
    return sorted(name for name in found if name not in READ_AT_OPENING)


def _is_covered(name: str, prefixes: tuple[str, ...]) -> bool:
    return name.startswith(prefixes) and not _OF_THE_ATTEMPT.match(name)


class Replay:
    def __init__(self, events: Mapping[str, Sequence[Event]], advice: str) -> None:
        self._pending = dict(events)
        self._advice = advice
        self._ignored: dict[str, str] = {}
        """The package that had read each."""
        self._variables: dict[str, str] = {}

    def before(self, names: Sequence[str]) -> None:
        if not any(name in self._pending for one in names for name in _with_parents(one)):
            return
        known, self._variables = len(self._ignored), dict(os.environ)
        # Not recursive: the program may be near the limit, and imports nest deeply.
        stack: list[tuple[str, Iterator[Event]]] = [("", map(Imported, names))]
        while stack:
            module, events = stack[-1]
            if (event := next(events, None)) is None:
                stack.pop()
            elif isinstance(event, Imported):
                for name in reversed(_with_parents(event.module)):
                    if own := self._pending.pop(name, None):
                        stack.append((name, iter(own)))
            else:
                self._repeat(module, event)
        if len(self._ignored) > known:
            self._warn()

    def after(self, names: Sequence[str]) -> bool:
        return True

    def _repeat(self, module: str, event: Read | Scanned | Written) -> None:
        if isinstance(event, Written):
            self._write(event)
            return
        if isinstance(event, Read):
            differing = [event.name] if self._variables.get(event.name) != event.value else []
        else:
            changed = changes_between(event.values, self._variables)
            differing = [name for name in changed if _is_covered(name, event.prefixes)]
        for name in differing:
            if name not in READ_AT_OPENING:
                self._ignored.setdefault(name, module.partition(".")[0])

    def _write(self, event: Written) -> None:
        name, value, before = event
        if (present := self._variables.get(name)) != before:
            if name in self._ignored:
                return
            # On a TPU, JAX adds a flag of its own to the program's.
            if name in READ_AT_OPENING and value and value.startswith(before or ""):
                value = (present or "") + value.removeprefix(before or "")
        set_variable(name, value)
        self._variables = dict(os.environ)

    def _warn(self) -> None:
        packages = sorted(set(self._ignored.values()))
        message = (
            f"had preloaded {listed(packages, 'and')} with other values of "
            f"{listed(sorted(self._ignored), 'and', limit=10)} than the program has now. {self._advice}"
        )
        print(f"tpusystem: This worker {message}", file=sys.stderr)
        notices.replace(notices.VARIABLE_IGNORED, message)


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
