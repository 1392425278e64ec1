"""What came of each fault, and of all of them together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from benchmarks.rows import Samples
from benchmarks.soak.plans import Overlap


class Blame(str, Enum):
    RIGHT = "right"
    WRONG = "wrong"
    NOBODY = "nobody"
    NONE_DUE = "none due"


@dataclass
class TrialOutcome:
    kind: str
    worker: int
    start: str | None
    """The start of the run that the fault hit, if there was one."""
    faults: int = 1
    """It is 2 when the fault overlapped another."""
    overlap: str | None = None
    detail: str = ""
    blame: Blame = Blame.NOBODY
    expected_nodes: list[str] = field(default_factory=list)
    named_nodes: list[str] = field(default_factory=list)
    reason: str | None = None
    reason_is_right: bool = False
    seconds_to_detect: float | None = None
    seconds_to_recover: float | None = None
    result_lost: bool = False
    started_twice: int = 0
    disturbed: bool = False
    """The workers were restarted although none of them was at fault."""
    stuck: str | None = None
    false_alarms: list[str] = field(default_factory=list)
    """The diagnoses and answers to `why` that reported a fault which the run did not have."""

    @property
    def complaints(self) -> list[str]:
        found = {
            f"named {self.named_nodes}, not {self.expected_nodes}": self.blame in (Blame.WRONG, Blame.NOBODY),
            f"gave the reason {self.reason}": not self.reason_is_right,
            "lost the run's result": self.result_lost,
            "started an attempt twice": self.started_twice,
            "restarted the workers": self.disturbed,
            f"raised the false alarms {self.false_alarms}": self.false_alarms,
            str(self.stuck): self.stuck,
        }
        return [complaint for complaint, holds in found.items() if holds]

    def __str__(self) -> str:
        times = {"detected": self.seconds_to_detect, "recovered": self.seconds_to_recover}
        news = [f"{what} in {seconds:.2f} s" for what, seconds in times.items() if seconds is not None]
        state = self.start or "idle"
        news = [f"with {self.overlap}{self.detail}", *news] if self.overlap else news
        verdict = f"BAD: {'; '.join(self.complaints)}" if self.complaints else "ok"
        return f"{self.kind:21}worker {self.worker}, {state:8}{', '.join([*news, verdict])}"


def totals(outcomes: Sequence[TrialOutcome], processes: int, chips: int) -> dict[str, int]:
    blames = Counter(outcome.blame for outcome in outcomes)
    return {
        "faults": sum(outcome.faults for outcome in outcomes),
        "kinds": len({outcome.kind for outcome in outcomes}),
        "during a run": sum(outcome.faults for outcome in outcomes if outcome.start),
        **{f"with {one.value}": sum(o.faults for o in outcomes if o.overlap == one.value) for one in Overlap},
        "trials": len(outcomes),
        "culprits named rightly": blames[Blame.RIGHT],
        "culprits named wrongly": blames[Blame.WRONG],
        "culprits not named": blames[Blame.NOBODY],
        "rightly no culprit": blames[Blame.NONE_DUE],
        "false alarms": sum(len(outcome.false_alarms) for outcome in outcomes),
        "wrong reasons": sum(not outcome.reason_is_right for outcome in outcomes),
        "not recovered": sum(outcome.stuck is not None for outcome in outcomes),
        "needless restarts": sum(outcome.disturbed for outcome in outcomes),
        "processes leaked": processes,
        "chips leaked": chips,
        "results lost": sum(outcome.result_lost for outcome in outcomes),
        "attempts started twice": sum(outcome.started_twice for outcome in outcomes),
    }


def timings(outcomes: Sequence[TrialOutcome]) -> dict[str, dict[str, Samples]]:
    """Seconds from the injection, for all faults that overlapped nothing and for each kind."""
    outcomes = [outcome for outcome in outcomes if not outcome.overlap]
    kinds = sorted({outcome.kind for outcome in outcomes})
    groups = {"all": outcomes} | {kind: [each for each in outcomes if each.kind == kind] for kind in kinds}
    return {name: _timings(group) for name, group in groups.items()}


def _timings(outcomes: Sequence[TrialOutcome]) -> dict[str, Samples]:
    seconds = {
        "detect": [each.seconds_to_detect for each in outcomes if each.seconds_to_detect is not None],
        "recover": [each.seconds_to_recover for each in outcomes if each.seconds_to_recover is not None],
    }
    return {name: Samples(values) for name, values in seconds.items() if values}
