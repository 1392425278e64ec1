"""Plays a history on one system, and compares each run with the same run, Fresh, on new pods."""

import difflib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import psutil

from benchmarks.soak.same_as_new.histories import Turn
from benchmarks.soak.same_as_new.project import AHEAD, BEGIN, OUTPUT_FOLDER, ProjectRun

# XLA and Gloo log times, addresses and what the compilation cache holds.
_NATIVE_LOG = re.compile(r"[IWE]\d{4} \d\d:|\[Gloo\]|WARNING: All log messages")
_STARTING_OVER = "tpusystem: Starting over"
_REUSING = "tpusystem: Reusing the environment"
_PRIMING_SECONDS = 120
_QUIET_SECONDS = 0.2


@dataclass(frozen=True)
class RunOutcome:
    out: Mapping[str, Sequence[str]]
    """The lines of each worker. `err` has the same form."""
    err: Mapping[str, Sequence[str]]
    files: Mapping[str, str]
    exit_code: int | None
    refusal: str | None
    """The message, if it failed as StartFailed."""

    def shown(self) -> list[str]:
        """Returns the parts of the outcome that must not depend on the start mode."""
        lines = [
            f"exit code {self.exit_code}",
            *(f"{name}: {self.files[name]!r}" for name in sorted(self.files)),
        ]
        # The first host to fail ends the others, wherever they are.
        for worker in sorted(self.out) if self.exit_code == 0 or len(self.out) == 1 else ():
            err = list(self.err[worker])
            own = err[err.index(BEGIN) :] if BEGIN in err else err
            kept = (line for line in own if not line.startswith((AHEAD, OUTPUT_FOLDER)))
            lines += (
                f"{worker} {line}" for line in (*self.out[worker], *kept) if not _NATIVE_LOG.match(line)
            )
        return lines

    def said(self, beginning: str) -> bool:
        return any(line.startswith(beginning) for lines in self.err.values() for line in lines)


class SystemUnderTest(Protocol):
    def run(self, run: ProjectRun, start: str) -> RunOutcome: ...

    def replace_a_pod(self) -> None: ...

    def agents(self) -> list[psutil.Process]: ...


@dataclass
class Findings:
    complaints: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """How often each shortcut was taken. A search that took none has shown nothing."""


def search(
    turns: Iterable[Turn],
    system: SystemUnderTest,
    on_new_pods: Callable[[ProjectRun], RunOutcome],
    log: Callable[[str], None],
) -> Findings:
    findings, expected = Findings(), dict[str, Future[RunOutcome]]()
    with ThreadPoolExecutor(max_workers=1) as beside:
        for number, turn in enumerate(turns, 1):
            if (key := repr(turn.run)) not in expected:
                expected[key] = beside.submit(on_new_pods, turn.run)
            if turn.replaces_a_pod:
                system.replace_a_pod()
            _until_primed(system)
            outcome = system.run(turn.run, turn.start)
            shortcuts = _shortcuts(turn, outcome)
            findings.counts.update(["runs", *shortcuts])
            log(f"{number:4} {turn} ({', '.join(shortcuts) or 'no shortcut'})")
            if complaint := _complaint(turn, outcome, expected[key].result()):
                findings.complaints.append(f"Run {number}, {turn}\n{complaint}")
                log(complaint)
    return findings


def _complaint(turn: Turn, outcome: RunOutcome, expected: RunOutcome) -> str | None:
    if expected.refusal:
        return f"It does not start on new pods: {expected.refusal}"
    if outcome.refusal:
        is_named = turn.start == "Warm" and any(cause in outcome.refusal for cause in turn.run.causes)
        return None if is_named else f"It was refused: {outcome.refusal}"
    difference = difflib.unified_diff(expected.shown(), outcome.shown(), "new pods", "here", n=0, lineterm="")
    return "\n".join(difference) or None


def _shortcuts(turn: Turn, outcome: RunOutcome) -> list[str]:
    taken = {
        "primed": turn.start == "Primed" and outcome.said(f"{AHEAD} True"),
        "started over": outcome.said(_STARTING_OVER),
        "warm": turn.start == "Warm" and not outcome.refusal,
        "refused": outcome.refusal,
        "environment reused": outcome.said(_REUSING),
        "pod replaced": turn.replaces_a_pod,
    }
    return [name for name, is_taken in taken.items() if is_taken]


def _until_primed(system: SystemUnderTest) -> None:
    """Waits for priming to finish. An earlier run would be correct too, but would test less."""
    deadline, before = time.monotonic() + _PRIMING_SECONDS, None
    while (now := _priming(system)) != before and time.monotonic() < deadline:
        before = now if all(status == psutil.STATUS_SLEEPING for status, _ in now.values()) else None
        time.sleep(_QUIET_SECONDS)


def _priming(system: SystemUnderTest) -> dict[int, tuple[str, float]]:
    states: dict[int, tuple[str, float]] = {}
    for agent in system.agents():
        for child in agent.children():
            with suppress(psutil.Error):
                if "primed.interpreter" in " ".join(child.cmdline()):
                    states[child.pid] = child.status(), child.cpu_times().user
    return states
