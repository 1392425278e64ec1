"""An epoch's only way to change the worker's report. It hides the run's secrets in all that passes."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tpusystem.model.curves import Curves, PackedCurves, pack
from tpusystem.model.observations import Observations
from tpusystem.model.orders import Program
from tpusystem.model.records import Record
from tpusystem.model.reports import Attempt, Fault, Notice
from tpusystem.model.training import Training
from tpusystem_agent.supervisor.stdio.output import OutputCopier

log = logging.getLogger(__name__)

_SLOW_START_SECONDS = 1.5


class Reporter:
    def __init__(self, update_report: Callable[..., None], output: OutputCopier) -> None:
        self.attempt = Attempt("", 0)
        self.record = Record()
        self.observations = Observations()
        self.training = Training()
        self.fault: Fault | None = None
        self._update_report = update_report
        self._output = output
        self._start_notices: tuple[Notice, ...] = ()
        self._waiting_for: str | None = None
        self._start_is_slow = False

    def update(self, **changes: Any) -> None:
        self._update_report(**{name: self._output.mask.of(value) for name, value in changes.items()})

    def update_record(self, record: Record) -> None:
        self.record = record
        self.update(record=record)

    def update_training(self, training: Training) -> None:
        self.training = training
        self.update(training=training)

    def send_curves(self, curves: Curves) -> None:
        """Names are masked before they are packed, since no secret can be found afterwards."""
        packed = pack(self._output.mask.of(curves))
        self._update_report(curves=PackedCurves(self.attempt.uid, self.attempt.number, packed))

    def update_observations(self, **changes: Any) -> None:
        if (observations := replace(self.observations, **changes)) != self.observations:
            self.observations = observations
            self.update(observations=observations)

    def begin_attempt(self, program: Program) -> None:
        self.attempt = Attempt(program.uid, program.attempt)

    def update_attempt(self, **changes: Any) -> None:
        """Reports nothing if nothing has changed, since each new attempt is sent at once."""
        if (attempt := replace(self.attempt, **changes)) != self.attempt:
            self.attempt = attempt
            self.update(attempt=attempt)

    def add_start_notice(self, notice: Notice) -> None:
        """It is reported after the processes' own notices, from the next `update_notices` on."""
        self._start_notices += (notice,)

    def update_notices(self, *notices: Notice) -> None:
        self.update_attempt(notices=(*notices, *self._start_notices))

    def set_waiting_for(self, what: str | None) -> None:
        """What holds the start up. It is reported only once the start has taken a while."""
        self._waiting_for = what
        if self._start_is_slow:
            self.update_attempt(waiting_for=what)

    async def report_a_slow_start(self) -> None:
        await asyncio.sleep(_SLOW_START_SECONDS)
        self._start_is_slow = True
        self.set_waiting_for(self._waiting_for)

    def fail(self, fault: Fault) -> None:
        """Only the first fault counts: any later one is its consequence."""
        if not self.fault:
            self.fault = fault = self._output.mask.of(fault)
            log.warning("This worker %s.", fault.message)
            self.update(fault=fault)

    def fail_with_output(self, fault: Fault) -> None:
        self.fail(replace(fault, output=self._output.tail()))
