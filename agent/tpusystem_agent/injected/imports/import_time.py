"""Estimates the CPU time that a program spends on importing installed packages, which priming would save."""

import os
import sys
import time

from tpusystem_agent.ipc import events

WORTH_PRIMING_SECONDS = 3

_seconds = _last = 0.0
_outermost = _why_not_primed = ""


def note_import(name: str) -> None:
    """For each module that is looked for. The time since the last counts if a package was loading."""
    global _seconds, _last, _outermost
    now, before = time.process_time(), int(_seconds)
    spec = getattr(sys.modules.get(_outermost), "__dict__", {}).get("__spec__")
    if spec and getattr(spec, "_initializing", False) and "-packages/" in (spec.origin or ""):
        _seconds += now - _last
    else:
        _outermost = name
    _last = now
    if before < int(_seconds) >= WORTH_PRIMING_SECONDS and "TPUSYSTEM_RUN_NAME" in os.environ:
        events.send(events.ImportsTook(int(_seconds)))
        _warn_if_not_primed()


def start_again() -> None:
    """The imports so far do not count."""
    global _seconds
    _seconds = 0


def note_end_of_priming(reason: str) -> None:
    """For a Primed program, whose user is told the reason once the other imports have taken long."""
    global _why_not_primed
    _why_not_primed = reason
    _warn_if_not_primed()


def _warn_if_not_primed() -> None:
    if _why_not_primed and _seconds >= WORTH_PRIMING_SECONDS:
        events.warn(
            events.NOT_PRELOADED, f"has slow imports that cannot be primed, because {_why_not_primed}"
        )
