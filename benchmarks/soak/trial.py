"""One fault and whatever overlaps it, from the injection until the system is well again.

When two faults overlap, either one's culprit may be named, and no other. A cancel, or an edit that stops an
idle system, may hide its fault. A fault that shows only when the chips are opened or checked is followed at
once by a request for that.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import psutil

from benchmarks.cluster import RUNS, poll
from benchmarks.shared_folder import command
from benchmarks.soak.blame_log import BlameLog, ReportedFault
from benchmarks.soak.faults import HANG_SECONDS, SLOW_HOST, STRAGGLER, FaultTarget, SoakFault
from benchmarks.soak.outcomes import Blame, TrialOutcome
from benchmarks.soak.plans import Edit, Overlap, Plan
from benchmarks.soak.rig import LABELS, SOAK_TIMEOUT_SECONDS, Rig
from benchmarks.system import new_name
from tpusystem.api.common import Json
from tpusystem.model.reports import Reason
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.errors import SandboxError

_DETECTION_SECONDS = 60
_SECONDS_UNTIL_ASKING = 4
_HANG_SECONDS_WITH_IMPORTS = 40
_LEAST_ABSENCE_SECONDS = 1


class FaultTrial:
    def __init__(self, rig: Rig, plan: Plan) -> None:
        self._rig, self._plan, self._system = rig, plan, rig.system
        self._before = self._system.status
        self._run = new_name("run") if plan.start else None
        entry = self._before["slices"][0]
        self._faults = [
            (kind, FaultTarget(rig, entry["workers"][worker], entry["nodePools"][0], self._run))
            for kind, worker in plan.faults
        ]
        self._kind = self._faults[0][0]
        self._blames = BlameLog(self._system.name, self._before, self._run)
        self._outcome = TrialOutcome(self._kind.name, plan.faults[0][1], plan.start)

    async def perform(self) -> TrialOutcome:
        cluster = self._rig.cluster
        cluster.systems.listeners.append(self._blames.record_system)
        cluster.runs.listeners.append(self._blames.record_run)
        try:
            await self._perform()
        except TimeoutError as error:
            self._outcome.stuck = str(error)
        finally:
            cluster.systems.listeners.remove(self._blames.record_system)
            cluster.runs.listeners.remove(self._blames.record_run)
        self._judge_the_blame()
        if self._run:
            self._judge_the_run(self._run)
        return self._outcome

    @property
    def run_status(self) -> Json:
        return self._rig.cluster.runs.status(self._run or "")

    @property
    def _reported(self) -> list[ReportedFault]:
        """The system's failures come first, because a run names at most one culprit."""
        blames = self._blames
        slow = [one for one in blames.diagnoses.values() if one.reason == self._kind.reason == SLOW_HOST]
        return [*blames.of_the_system.values(), *blames.of_the_run.values(), *slow]

    async def _perform(self) -> None:
        if self._run:
            await self._start_run(self._run)
        self._rig.leak_counter.note(worker["pod"] for worker in self._system.workers)
        if self._plan.overlap is Overlap.ABSENCE:
            await self._rig.cluster.stop_operator()
        injected = time.time()
        await self._kind.inject(self._faults[0][1])
        if self._plan.overlap:
            await asyncio.sleep(self._plan.delay)
            await self._overlap(self._plan.overlap)
        recovered = await self._await_recovery()
        if self._reported:
            self._outcome.seconds_to_detect = min(one.first_seen for one in self._reported) - injected
        self._outcome.seconds_to_recover = recovered and recovered - injected
        if self._run:
            self._rig.folder.write_flag(self._run, "finish")
            await self._system.finished(self._run, SOAK_TIMEOUT_SECONDS)
        await self._rig.settle()
        await self._rig.count_leaks()

    async def _start_run(self, run: str) -> None:
        plan = self._plan
        options: Json = {
            "start": plan.start,
            # Any other fault that spent a restart would fail the run, and so count as a lost result.
            "maxRestarts": sum(kind.is_programs_own for kind, _ in self._faults),
            "hangTimeoutSeconds": HANG_SECONDS if plan.start == "Warm" else _HANG_SECONDS_WITH_IMPORTS,
            "preemptible": self._kind.restarts_the_run,
            "ttlSecondsAfterFinished": 5 * SOAK_TIMEOUT_SECONDS,
        }
        if plan.by_selector:
            options |= {"system": "", "systemSelector": {"matchLabels": LABELS}}
        await self._system.start_run(run, command("steps_with_a_child", run), **options)
        await self._rig.folder.reached(run, "stepped", seconds=SOAK_TIMEOUT_SECONDS)

    async def _overlap(self, overlap: Overlap) -> None:
        rig, detail = self._rig, ""
        if overlap is Overlap.FAULT:
            kind, target = self._faults[1]
            try:
                await kind.inject(target)
            except (ApiError, SandboxError, IndexError, psutil.NoSuchProcess):
                # The first fault has already taken its node, pod or process away.
                del self._faults[1]
                return
            self._outcome.faults, detail = 2, f" ({kind.name} on worker {target.worker['id']})"
        elif overlap is Overlap.EDIT:
            await self._edit(self._plan.edit)
            detail = f" ({self._plan.edit.value})"
        elif overlap is Overlap.CANCEL:
            await rig.cluster.merge(f"{RUNS}/{self._run}", {"spec": {"cancel": True}})
        else:
            await asyncio.sleep(_LEAST_ABSENCE_SECONDS)
            await rig.cluster.start_operator()
        self._outcome.overlap, self._outcome.detail = overlap.value, detail

    async def _edit(self, edit: Edit) -> None:
        if edit is Edit.INTERVAL:
            await self._system.edit(checks={"intervalSeconds": 600 + self._before["epoch"]})
        elif edit is Edit.TOKEN:
            await self._system.reinitialize()
        elif edit is Edit.TEMPLATE:
            await self._system.edit(template={"metadata": {"annotations": {"edit": new_name("edit")}}})
        else:
            await self._rig.set_spares(1 - self._rig.spares)

    async def _await_recovery(self) -> float | None:
        """Returns when the system was well again, or None if it never stopped working."""
        if self._kind.reason == SLOW_HOST:
            with suppress(TimeoutError):
                await poll("a diagnosis", lambda: self._reported, SOAK_TIMEOUT_SECONDS)
        elif self._kind.is_harmless:
            await self._ask_why_meanwhile()
        elif self._kind.restarts_the_run:
            return await self._resumed()
        else:
            return await (
                self._await_fault_recovery() if self._kind.reason else self._await_outage_recovery()
            )
        return None

    async def _ask_why_meanwhile(self) -> None:
        run = self._run
        assert run
        with suppress(TimeoutError):
            await poll("a short one", lambda: self._rig.folder.stamps(run, "obeyed"), _SECONDS_UNTIL_ASKING)
        if diagnosis := (await self._system.survey(SOAK_TIMEOUT_SECONDS)).get("diagnosis"):
            self._outcome.false_alarms.append(diagnosis["reason"])
        await poll(
            "the program to go on", lambda: self._rig.folder.stamps(run, "obeyed"), SOAK_TIMEOUT_SECONDS
        )
        self._outcome.disturbed = self._system.status["epoch"] > self._before["epoch"]

    async def _await_fault_recovery(self) -> float:
        """The fault stays until the epoch has ended, because until then the verdict may be revised."""
        with suppress(TimeoutError):
            await poll("a verdict", self._verdict_is_final, _DETECTION_SECONDS)
        for kind, target in reversed(self._faults):
            # Another fault may have taken the node away.
            with suppress(ApiError, SandboxError):
                await kind.clear(target)
        if self._kind.reason == STRAGGLER:
            await self._system.check(SOAK_TIMEOUT_SECONDS)
            return await self._until("the system to be Healthy", self._rig.is_healthy)
        if self._run and self._reported and self._plan.overlap is not Overlap.CANCEL:
            return await self._resumed()
        epoch = max((one.epoch for one in self._reported), default=0)
        return await self._until("the system to be Ready", lambda: self._system.is_verified(epoch))

    async def _resumed(self) -> float:
        """Returns when an attempt had stepped on all hosts, with no fault still pending."""
        run, folder = self._run, self._rig.folder
        assert run
        async with asyncio.timeout(2 * SOAK_TIMEOUT_SECONDS):
            while "completionTime" not in (status := self.run_status):
                stepped = folder.stamps(run, "stepped", status["attempt"])
                has_stepped = status["attempt"] > 1 and len(stepped) == folder.hosts
                if has_stepped and status["reason"] == "Running" and await self._rig.is_whole():
                    return max(stamp.time for stamp in stepped)
                await asyncio.sleep(0.05)
        return time.time()

    async def _await_outage_recovery(self) -> float:
        if self._run:
            # The run ends while the operator or the API server is down.
            self._rig.folder.write_flag(self._run, "finish")
            await self._rig.folder.reached(self._run, "finished", seconds=SOAK_TIMEOUT_SECONDS)
        await self._kind.clear(self._faults[0][1])
        recovered = await self._system.check(SOAK_TIMEOUT_SECONDS)
        # A run has an epoch of its own unless it is Warm, and its end begins one. Nothing else should.
        expected = bool(self._run) + (self._plan.start not in (None, "Warm"))
        self._outcome.disturbed = self._system.status["epoch"] > self._before["epoch"] + expected
        return recovered

    async def _until(
        self, what: str, holds: Callable[[], bool], seconds: float = SOAK_TIMEOUT_SECONDS
    ) -> float:
        return await self._rig.cluster.systems.until(what, holds, seconds)

    @property
    def _may_go_unseen(self) -> bool:
        """Whether a cancel or an edit may stop the epoch before the fault shows."""
        stops_at_once = self._plan.edit in (Edit.TOKEN, Edit.TEMPLATE) and not self._run
        return self._plan.overlap is Overlap.CANCEL or (self._plan.overlap is Overlap.EDIT and stops_at_once)

    def _verdict_is_final(self) -> bool:
        status, reported = self._system.status, self._reported
        if self._plan.overlap is Overlap.CANCEL:
            return "completionTime" in self.run_status
        if not reported:
            return False
        first, run = reported[0], self.run_status
        if first.epoch:
            return first.reason == STRAGGLER or "launch" not in status or status["epoch"] > first.epoch
        return bool(run["phase"] != "Running" or run["attempt"] > 1)

    def _true_culprits(self, kind: SoakFault, target: FaultTarget) -> list[Json]:
        if not kind.reason or kind.has_no_culprit or (kind.needs_a_majority and self._rig.folder.hosts == 2):
            return []
        workers: list[Json] = self._before["slices"][0]["workers"] if kind.whole_pool else [target.worker]
        return workers

    def _is_true_culprit(self, culprit: Json) -> bool:
        return any(
            culprit["node"] == worker["node"] or (kind.is_an_order and culprit["worker"] == worker["id"])
            for kind, target in self._faults
            for worker in self._true_culprits(kind, target)
        )

    def _judge_the_blame(self) -> None:
        outcome, reported = self._outcome, self._reported
        at_fault = [[worker["node"] for worker in self._true_culprits(*fault)] for fault in self._faults]
        outcome.expected_nodes = sorted({node for nodes in at_fault for node in nodes})
        outcome.named_nodes = sorted({node for one in reported for node in one.nodes})
        outcome.reason = ", ".join(dict.fromkeys(one.reason for one in reported)) or None
        reasons = {kind.reason for kind, _ in self._faults}
        if self._plan.overlap is Overlap.ABSENCE and Reason.POD_EVICTED in reasons:
            # The evicted pod was gone before the operator could see why.
            reasons.add(Reason.POD_DELETED)
        is_explained = reported or self._kind.reason is None or self._may_go_unseen
        outcome.reason_is_right = bool(is_explained) and all(one.reason in reasons for one in reported)
        if not all(self._is_true_culprit(culprit) for one in reported for culprit in one.culprits):
            outcome.blame = Blame.WRONG
        elif outcome.named_nodes:
            is_whole = len(self._faults) > 1 or outcome.named_nodes == outcome.expected_nodes
            outcome.blame = Blame.RIGHT if is_whole or self._may_go_unseen else Blame.WRONG
        else:
            outcome.blame = Blame.NOBODY if all(at_fault) and not self._may_go_unseen else Blame.NONE_DUE
        for one in self._blames.diagnoses.values():
            if one.reason not in reasons or not all(map(self._is_true_culprit, one.culprits)):
                outcome.false_alarms.append(f"{one.reason} {one.nodes}")

    def _judge_the_run(self, run: str) -> None:
        folder, status = self._rig.folder, self.run_status
        # Exactly one attempt may finish, and it must be the one that the status reports.
        finished = [stamp.attempt for stamp in folder.stamps(run, "finished")]
        if self._plan.overlap is Overlap.CANCEL:
            self._outcome.result_lost = status.get("phase") != "Cancelled"
        else:
            stored = status.get("phase") == "Succeeded" and finished == [status["attempt"]] * folder.hosts
            self._outcome.result_lost = not stored
        starts = Counter((stamp.attempt, stamp.rank) for stamp in folder.stamps(run, "started"))
        self._outcome.started_twice = len({attempt for (attempt, _), count in starts.items() if count > 1})
