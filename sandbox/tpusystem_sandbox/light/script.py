"""An epoch without processes. It reports what a healthy runtime would, and takes no time over it."""

import asyncio
import re
import time

from tpusystem.model.checks import ALL_REDUCE, MATMUL
from tpusystem.model.deep_checks import DeepCheckReport, DeepCheckTerms
from tpusystem.model.orders import Launch, Program
from tpusystem.model.reports import Attempt, Stage
from tpusystem.model.shape import Shape
from tpusystem.model.topology import HostDevices
from tpusystem_agent.supervisor.operator_client.worker import UpdateReport
from tpusystem_sandbox.light import flip, hang

# Nothing is computed, so these rates are placeholders, and equal on all hosts.
_RATES = {MATMUL: 1e9, ALL_REDUCE: 1e9}


def _sleep_seconds(program: Program) -> float:
    """The command is `python -m sleep N`, because a Warm run's command has to be Python's."""
    found = re.fullmatch(r"python -m sleep ([0-9]+(\.[0-9]+)?)", " ".join(program.command))
    return float(found[1]) if found else 0


class ScriptedEpoch:
    """Every check passes. No command is run: `hang`, `flip` and `sleep` are scripted, and the rest exit 0."""

    def __init__(
        self, shape: Shape, position: int, launch: Launch, fresh: Program | None, update_report: UpdateReport
    ) -> None:
        self._update_report = update_report
        self._over = asyncio.Event()
        self._rank = launch.rank
        self._is_stuck: bool | None = None
        self._flip: tuple[bool, float] | None = None
        if fresh:
            self.run_warm(fresh)
            return
        coordinates = shape.host_coordinates(shape.host_origin(position))
        update_report(
            host=HostDevices(launch.rank, launch.slice_id, shape.generation.device_kind, coordinates)
        )
        self.check(0)

    def check(self, check_round: int) -> None:
        # A real runtime answers later than the agent confirms the order, which makes two reports.
        asyncio.get_running_loop().call_soon(self._pass, check_round)

    def check_deeply(self, terms: DeepCheckTerms) -> None:
        asyncio.get_running_loop().call_later(terms.seconds, self._pass_deep_check)

    def run_warm(self, program: Program) -> None:
        if program.set_up_only:
            self._update_report(
                attempt=Attempt(program.uid, program.attempt, prepared=True, awaits_peers=True)
            )
        elif program.command[0] == hang.HANG:
            self._is_stuck = str(self._rank) in program.command[1:]
            self._update_report(stage=Stage.RUNNING, record=hang.summary(self._is_stuck))
        elif program.command[0] == flip.FLIP:
            self._flip = str(self._rank) == program.command[1], float(program.command[2])
            self._update_report(stage=Stage.RUNNING)
            self._observe(is_detailed=False)
            asyncio.get_running_loop().call_later(self._flip[1] - time.time() + 0.01, self._observe, False)
        elif seconds := _sleep_seconds(program):
            self._update_report(stage=Stage.RUNNING)
            asyncio.get_running_loop().call_later(seconds, self._succeed, program)
        else:
            self._succeed(program)

    def release(self) -> None:
        """Does nothing, because a light worker never holds a run back."""

    def stop(self, grace_seconds: float | None, peer_is_dead: bool = False) -> None:
        asyncio.get_running_loop().call_soon(self._end)

    async def stack(self) -> str:
        return "This is a light worker: it has no process."

    async def survey(self, with_usage: bool) -> None:
        self._observe(is_detailed=True)
        if self._is_stuck is not None:
            self._update_report(record=hang.in_detail(self._is_stuck))

    async def ended(self) -> None:
        await self._over.wait()

    def _observe(self, is_detailed: bool) -> None:
        if self._flip and not self._over.is_set():
            is_odd, moment = self._flip
            seen = flip.observed(self._rank, is_odd, time.time() >= moment, is_detailed)
            self._update_report(observations=seen)

    def _succeed(self, program: Program) -> None:
        if not self._over.is_set():
            self._update_report(
                stage=Stage.RUNNING, attempt=Attempt(program.uid, program.attempt, succeeded=True)
            )
            self.stop(0)

    def _pass(self, check_round: int) -> None:
        if not self._over.is_set():
            self._update_report(stage=Stage.VERIFIED, checked_round=check_round, rates=_RATES)

    def _pass_deep_check(self) -> None:
        if not self._over.is_set():
            self._update_report(deep_check=DeepCheckReport(finished=True))

    def _end(self) -> None:
        if not self._over.is_set():
            self._over.set()
            self._update_report(ended=True)
