"""The agent's half of the protocol: it applies orders and keeps the report true.

Processes are behind `EpochControl`, so that this same code can drive scripted workers in scale tests.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from tpusystem.model.deep_checks import DeepCheckReport, DeepCheckTerms
from tpusystem.model.orders import Launch, Order, Program
from tpusystem.model.reports import Attempt, Fault, Report, kind_of, new_boot
from tpusystem_agent.failures import diagnosis

log = logging.getLogger(__name__)

# These matter only once something has gone wrong, so they wait for the next report.
_NOT_URGENT = {"stage", "host", "record", "usage", "excerpt", "numbers", "training", "observations"}
# A new epoch clears the rest of the report.
_OF_THE_POD = ("visited", "held", "agent", "updating_to", "update_failure", "first_imports")


class UpdateReport(Protocol):
    def __call__(self, **changes: Any) -> None:
        """Changes fields of the report."""


class EpochControl(Protocol):
    """One epoch's processes on this worker. It reports `ended=True` when the last of them is gone."""

    def check(self, check_round: int) -> None: ...

    def check_deeply(self, terms: DeepCheckTerms) -> None: ...

    def run_warm(self, program: Program) -> None: ...

    def release(self) -> None:
        """Lets a program start that has waited for its peers to be prepared."""

    def stop(self, grace_seconds: float | None, peer_is_dead: bool = False) -> None:
        """A second call can only bring the deadline closer. None means the processes' own grace."""

    async def stack(self) -> str: ...

    async def survey(self, with_usage: bool) -> None:
        """Reports the whole record as it is now."""

    async def ended(self) -> None: ...


BeginEpoch = Callable[[Launch, Program | None, UpdateReport], EpochControl]
"""The program is a Fresh or Primed run's. A Warm one comes later, through `run_warm`."""


class LocalWorker:
    def __init__(
        self,
        system: str,
        begin_epoch: BeginEpoch,
        simulated: bool,
        agent: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`agent` is the SHA-256 of the zip that this code came in."""
        self._clock = clock
        self._system = system
        self._begin_epoch = begin_epoch
        self._epoch: EpochControl | None = None
        self._unfit: Fault | None = None
        self.report = Report(new_boot(time.time()), simulated=simulated, ended=True, survey="", agent=agent)
        self.has_news = asyncio.Event()
        self.update_is_ordered = asyncio.Event()
        self.epoch_before_update = 0
        """The ended epoch in which the latest update was ordered. The order lapses when another begins."""

    def update_report(self, **changes: Any) -> None:
        if changes.get("ended"):
            changes["ended_at"] = self._clock()
        old, self.report = self.report, replace(self.report, sequence=self.report.sequence + 1, **changes)
        if changes.keys() - _NOT_URGENT or kind_of(self.report) != kind_of(old):
            self.has_news.set()

    def declare_unfit(self, fault: Fault) -> None:
        """Reports a fault that no new epoch can mend, such as an image without JAX."""
        self._unfit = fault
        self.update_report(fault=fault)

    async def apply_order(self, order: Order) -> None:
        if order.system != self._system or not order.is_news_to(self.report):
            return
        if order.update_to:
            self.update_report(updating_to=order.update_to, update_failure=None)
            self.epoch_before_update = self.report.epoch
            self.update_is_ordered.set()
            return
        if order.epoch > self.report.epoch:
            await self._begin(order)
        if order.stack_request not in ("", self.report.stack_request):
            self.update_report(stack_request=order.stack_request, stack=await self._stack())
        if order.has_new_survey(self.report):
            if self._epoch and not self.report.ended:
                await self._epoch.survey(order.with_usage)
            self.update_report(survey=order.survey)
        if self._epoch and not (self.report.stopping or self.report.ended):
            await self._steer(self._epoch, order)

    async def _steer(self, epoch: EpochControl, order: Order) -> None:
        if order.stop:
            if order.stop.with_stack and not self.report.fault:
                self.update_report(stack=await self._stack())
            self.update_report(stopping=True)
            epoch.stop(order.stop.grace_seconds, order.stop.peer_is_dead)
        elif order.check_round > self.report.check_round:
            self.update_report(check_round=order.check_round)
            epoch.check(order.check_round)
        elif order.deep_check and self.report.deep_check is None:
            self.update_report(deep_check=DeepCheckReport())
            epoch.check_deeply(order.deep_check)
        elif order.program and self.report.attempt is None:
            self.update_report(attempt=Attempt(order.program.uid, order.program.attempt))
            epoch.run_warm(order.program)
        elif order.releases(self.report):
            epoch.release()

    async def terminate(self) -> None:
        """Stops in order because the pod is going."""
        self.update_report(terminating=True)
        if self._epoch:
            self._epoch.stop(None)
            await self._epoch.ended()

    async def _begin(self, order: Order) -> None:
        if self._epoch:
            self._epoch.stop(0)
            await self._epoch.ended()
        old, self._epoch = self.report, None
        lasting: dict[str, Any] = {name: getattr(old, name) for name in _OF_THE_POD} | {"survey": ""}
        self.report = Report(old.boot, old.sequence, old.simulated, old.terminating, order.epoch, **lasting)
        if order.launch is None or order.stop or old.terminating or self._unfit:
            self.update_report(stopping=order.stop is not None, ended=True, fault=self._unfit)
            return
        fresh = order.program if order.program and not order.program.warm else None
        self.update_report(attempt=Attempt(fresh.uid, fresh.attempt) if fresh else None)
        try:
            self._epoch = self._begin_epoch(order.launch, fresh, self.update_report)
        except Exception as error:
            log.exception("The agent could not begin epoch %d.", order.epoch)
            self.update_report(fault=diagnosis.of_agent_error(error, is_program=False), ended=True)

    async def _stack(self) -> str:
        return await self._epoch.stack() if self._epoch and not self.report.ended else ""
