"""One fault, from its injection until the system is well again."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.cluster import poll
from benchmarks.shared_folder import command
from benchmarks.soak.faults import HANG_SECONDS, SLOW_HOST, STRAGGLER, Kind, Target
from benchmarks.soak.outcomes import Outcome, judge
from benchmarks.soak.rig import PATIENCE, Rig
from benchmarks.system import new_name
from tpusystem_sandbox.kubelet.api import Object

_DETECTION_SECONDS = 45
_SECONDS_UNTIL_ASKING = 4


@dataclass
class _Accusation:
    reason: str
    nodes: list[str]
    epoch: int
    first_seen: float


class Trial:
    def __init__(self, rig: Rig, kind: Kind, worker: int, during_run: bool) -> None:
        self._rig, self._kind, self._system = rig, kind, rig.system
        self._before = self._system.status
        self._run = new_name("run") if during_run else None
        entry = self._before["slices"][0]
        self._target = Target(rig, entry["workers"][worker], entry["nodePools"][0], self._run)
        self._accusation: _Accusation | None = None
        self._outcome = Outcome(kind.name, worker, during_run)

    async def perform(self) -> Outcome:
        cluster = self._rig.cluster
        cluster.systems.listeners.append(self._hear_system)
        cluster.runs.listeners.append(self._hear_run)
        try:
            await self._perform()
        except TimeoutError as error:
            self._outcome.stuck = str(error)
        finally:
            cluster.systems.listeners.remove(self._hear_system)
            cluster.runs.listeners.remove(self._hear_run)
        self._judge()
        return self._outcome

    async def _perform(self) -> None:
        if self._run:
            await self._start_run(self._run)
        self._rig.census.note(worker["pod"] for worker in self._system.workers)
        injected = time.time()
        await self._kind.inject(self._target)
        recovered = await self._see_it_through()
        if self._accusation:
            self._outcome.seconds_to_detect = self._accusation.first_seen - injected
        self._outcome.seconds_to_recover = recovered and recovered - injected
        if self._run:
            self._rig.folder.tell(self._run, "finish")
            await self._system.finished(self._run, PATIENCE)
        await self._rig.settle()
        # The answer shows that the newest runtime has started, which the count takes for granted.
        await self._system.check(PATIENCE)
        await self._rig.census.count([worker["pod"] for worker in self._system.workers])

    async def _start_run(self, run: str) -> None:
        # Any other fault that spent a restart would fail the run, and so count as a lost result.
        restarts = int(self._kind.is_programs_own)
        options = {"start": "Warm", "maxRestarts": restarts, "hangTimeoutSeconds": HANG_SECONDS}
        await self._system.start_run(run, command("steps_with_a_child", run), **options)
        await self._rig.folder.reached(run, "stepped", seconds=PATIENCE)

    async def _see_it_through(self) -> float | None:
        """Returns when the system was well again, or None if it never stopped working."""
        if self._kind.reason == SLOW_HOST:
            with suppress(TimeoutError):
                await self._rig.cluster.runs.until("a diagnosis", lambda: bool(self._accusation), PATIENCE)
        elif self._kind.is_harmless:
            await self._ask_why_meanwhile()
        else:
            return await (self._see_fault_through() if self._kind.reason else self._see_outage_through())
        return None

    async def _ask_why_meanwhile(self) -> None:
        run = self._run
        assert run
        await asyncio.sleep(_SECONDS_UNTIL_ASKING)
        if diagnosis := (await self._system.survey(PATIENCE)).get("diagnosis"):
            self._outcome.false_alarms.append(diagnosis["reason"])
        await poll("the program to go on", lambda: bool(self._rig.folder.stamps(run, "obeyed")), PATIENCE)
        self._outcome.disturbed = self._system.status["epoch"] > self._before["epoch"]

    async def _see_fault_through(self) -> float:
        """The fault stays until the epoch has ended, because until then the verdict may be revised."""
        with suppress(TimeoutError):
            await self._until("a verdict", self._verdict_is_final, _DETECTION_SECONDS)
        await self._kind.clear(self._target)
        if self._kind.reason == STRAGGLER:
            await self._system.check(PATIENCE)
            return await self._until("the system to be Healthy", self._rig.is_healthy)
        epoch = self._accusation.epoch if self._accusation else 0
        recovered = await self._until("the system to be Ready", lambda: self._system.is_verified(epoch))
        if self._run and self._accusation:
            return await self._resumed(self._run)
        return recovered

    async def _resumed(self, run: str) -> float:
        runs = self._rig.cluster.runs
        await runs.until(
            "the next attempt",
            lambda: runs.status(run)["attempt"] > 1 or "completionTime" in runs.status(run),
            PATIENCE,
        )
        if "completionTime" in runs.status(run):
            return time.time()
        return await self._rig.folder.reached(run, "stepped", runs.status(run)["attempt"], PATIENCE)

    async def _see_outage_through(self) -> float:
        if self._run:
            # It ends while nobody can take its result.
            self._rig.folder.tell(self._run, "finish")
            await self._rig.folder.reached(self._run, "finished", seconds=PATIENCE)
        await self._kind.clear(self._target)
        recovered = await self._system.check(PATIENCE)
        # A run's end begins one new epoch. Nothing else should.
        self._outcome.disturbed = self._system.status["epoch"] > self._before["epoch"] + bool(self._run)
        return recovered

    async def _until(self, what: str, holds: Callable[[], bool], seconds: float = PATIENCE) -> float:
        return await self._rig.cluster.systems.until(what, holds, seconds)

    def _verdict_is_final(self) -> bool:
        accusation, status = self._accusation, self._system.status
        return accusation is not None and (
            accusation.reason == STRAGGLER or "launch" not in status or status["epoch"] > accusation.epoch
        )

    def _hear_system(self, system: Object) -> None:
        if system["metadata"]["name"] != self._system.name:
            return
        status = system["status"]
        if (failure := status.get("lastFailure")) != self._before.get("lastFailure"):
            self._accuse(failure["reason"], failure.get("culprits", []), failure["epoch"])
        elif slow := [each for check in status.get("checks", []) for each in check.get("stragglers", [])]:
            self._accuse(STRAGGLER, slow, status["epoch"])

    def _hear_run(self, run: Object) -> None:
        if run["metadata"]["name"] != self._run:
            return
        failure, diagnosis = run["status"].get("failure"), run["status"].get("diagnosis")
        if failure and self._kind.is_programs_own:
            self._accuse(failure["reason"], [failure] if "node" in failure else [], self._before["epoch"])
        elif diagnosis and diagnosis["reason"] == self._kind.reason:
            self._accuse(diagnosis["reason"], diagnosis.get("culprits", []), self._before["epoch"])
        elif diagnosis and diagnosis["reason"] not in self._outcome.false_alarms:
            self._outcome.false_alarms.append(diagnosis["reason"])

    def _accuse(self, reason: str, culprits: list[Object], epoch: int) -> None:
        nodes, earlier = sorted(culprit["node"] for culprit in culprits), self._accusation
        if earlier is None or earlier.epoch == epoch:
            self._accusation = _Accusation(
                reason, nodes, epoch, earlier.first_seen if earlier else time.time()
            )

    def _judge(self) -> None:
        outcome, kind, run = self._outcome, self._kind, self._run
        guilty = self._before["slices"][0]["workers"] if kind.whole_pool else [self._target.worker]
        has_culprit = kind.reason and not (kind.needs_a_majority and self._rig.folder.hosts == 2)
        outcome.expected_nodes = sorted(worker["node"] for worker in guilty) if has_culprit else []
        if self._accusation:
            outcome.reason, outcome.named_nodes = self._accusation.reason, self._accusation.nodes
        outcome.blame = judge(outcome.expected_nodes, outcome.named_nodes)
        outcome.reason_is_right = outcome.reason == kind.reason
        if run:
            folder, status = self._rig.folder, self._rig.cluster.runs.status(run)
            # Exactly one attempt may finish, and it must be the one that the status reports.
            finished = [stamp.attempt for stamp in folder.stamps(run, "finished")]
            stored = status.get("phase") == "Succeeded" and finished == [status["attempt"]] * folder.hosts
            outcome.result_lost = not stored
            starts = Counter((stamp.attempt, stamp.rank) for stamp in folder.stamps(run, "started"))
            outcome.started_twice = len({attempt for (attempt, _), count in starts.items() if count > 1})
