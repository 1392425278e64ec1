"""Counts chip-seconds for Prometheus, from what each pass over a system finds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpusystem.api.run import TPURun
from tpusystem.api.system_status import SystemStatus
from tpusystem.api.usage import ChipActivity
from tpusystem_operator.decisions.diagnosis.progress import FAILURES
from tpusystem_operator.facts import Key

# Long enough for the last seconds of a deleted system to be scraped.
_KEPT_SECONDS = 600
_LEARNT_LATER = ("repeated", "unknown", "checkpointing")

_Use = tuple[str, str]
"""The owner and the kind."""


@dataclass
class _Meter:
    read_at: float
    chips: int = 0
    spare_chips: int = 0
    use: _Use = "", "idle"
    seconds: dict[_Use, float] = field(default_factory=lambda: defaultdict(float))
    run_uid: str = ""
    learnt: dict[str, int] = field(default_factory=dict)
    """The most that the active run's status has said of each of `_LEARNT_LATER`."""
    owed: dict[_Use, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, use: _Use, chip_seconds: float) -> None:
        """A counter cannot fall, so what was wrongly counted as running is taken from later running."""
        owner, kind = use
        for other in ((owner, one) for one in _LEARNT_LATER if kind == "running"):
            if paid := min(self.owed.get(other, 0), chip_seconds):
                self.owed[other] -= paid
                self.seconds[other] += paid
                chip_seconds -= paid
        self.seconds[use] += chip_seconds

    def learn_from(self, run: TPURun) -> None:
        known = {kind: getattr(run.status.time, kind, 0) or 0 for kind in _LEARNT_LATER}
        if run.metadata.uid != self.run_uid:
            self.run_uid, self.learnt = run.metadata.uid, known
        for kind, seconds in known.items():
            if seconds > self.learnt[kind]:
                self.owed[run.spec.owner or "", kind] += self.chips * (seconds - self.learnt[kind])
                self.learnt[kind] = seconds


class ChipMeter:
    def __init__(self) -> None:
        self._meters: dict[Key, _Meter] = {}

    def note(self, key: Key, status: SystemStatus, run: TPURun | None, now: float) -> None:
        """`run` is the active one. A system that exists has a pass at least every 15 s."""
        meter = self._meters.setdefault(key, _Meter(now))
        if run:
            meter.learn_from(run)
        for use, chips in ((meter.use, meter.chips), (("", "spare"), meter.spare_chips)):
            if chips:
                meter.add(use, chips * max(now - meter.read_at, 0))
        meter.read_at, meter.use = now, _use_of(status, run)
        meter.chips = status.chip_time.chips if status.chip_time else 0
        meter.spare_chips = status.chip_time.spare_chips if status.chip_time else 0

    def samples(self, now: float) -> Iterator[tuple[list[str], float]]:
        self._meters = {key: one for key, one in self._meters.items() if now < one.read_at + _KEPT_SECONDS}
        for key, meter in self._meters.items():
            yield from (([*key, *use], seconds) for use, seconds in meter.seconds.items())


def _use_of(status: SystemStatus, run: TPURun | None) -> _Use:
    activity = status.chip_time.activity if status.chip_time else ChipActivity.IDLE
    if activity is not ChipActivity.RUNNING:
        return "", "lost" if activity is ChipActivity.RECOVERING else "idle"
    stopping = status.launch.stopping if status.launch else None
    diagnosis = run.status.diagnosis if run else None
    is_lost = (stopping and stopping.cause in FAILURES) or (diagnosis and diagnosis.since)
    return (run and run.spec.owner) or "", "lost" if is_lost else "running"
