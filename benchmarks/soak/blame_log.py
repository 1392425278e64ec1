"""Records whom the operator blames during one trial."""

import time
from dataclasses import dataclass

from benchmarks.soak.faults import STRAGGLER
from tpusystem.api.common import Json


@dataclass(frozen=True)
class ReportedFault:
    reason: str
    culprits: list[Json]
    first_seen: float
    epoch: int = 0
    """The epoch that the system's failure ended. It is 0 for a failure that only the run reports."""

    @property
    def nodes(self) -> list[str]:
        return sorted(culprit["node"] for culprit in self.culprits)


class BlameLog:
    def __init__(self, system: str, before: Json, run: str | None) -> None:
        self._system, self._before, self._run = system, before, run
        self.of_the_system: dict[int, ReportedFault] = {}
        """By epoch. A verdict may be revised until its epoch has ended, so only the last counts."""
        self.of_the_run: dict[int, ReportedFault] = {}
        """By attempt."""
        self.diagnoses: dict[tuple[str, ...], ReportedFault] = {}

    def record_system(self, system: Json) -> None:
        if system["metadata"]["name"] != self._system:
            return
        status = system["status"]
        if (failure := status.get("lastFailure")) and failure != self._before.get("lastFailure"):
            epoch = failure["epoch"]
            _note(self.of_the_system, epoch, failure["reason"], failure.get("culprits", []), epoch)
        elif slow := [each for check in status.get("checks", []) for each in check.get("stragglers", [])]:
            _note(self.of_the_system, status["epoch"], STRAGGLER, slow, status["epoch"])

    def record_run(self, run: Json) -> None:
        if run["metadata"]["name"] != self._run:
            return
        if (failure := run["status"].get("failure")) and failure["reason"] != "Yielded":
            _note(
                self.of_the_run, failure["attempt"], failure["reason"], [failure] if "node" in failure else []
            )
        if diagnosis := run["status"].get("diagnosis"):
            found = ReportedFault(diagnosis["reason"], diagnosis.get("culprits", []), time.time())
            self.diagnoses.setdefault((found.reason, *found.nodes), found)


def _note(
    known: dict[int, ReportedFault], key: int, reason: str, culprits: list[Json], epoch: int = 0
) -> None:
    known[key] = ReportedFault(
        reason, culprits, known[key].first_seen if key in known else time.time(), epoch
    )
