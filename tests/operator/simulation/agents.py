"""The agent's real protocol code, with scripted processes behind it."""

import contextlib
import itertools
import time
from dataclasses import replace

from tpusystem.model.records import Usage
from tpusystem.model.reports import Attempt, Evidence, Fault, Reason, Stage
from tpusystem_agent.supervisor.operator_client.worker import LocalWorker

_boots = itertools.count(1)


def finish(coroutine):
    """Scripted processes never make the agent wait, so no event loop is needed."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)
        raise AssertionError("the agent is waiting")


class Processes:
    def __init__(self, agent, launch, program, update_report):
        self.agent, self.launch, self.update_report = agent, launch, update_report
        self.epoch = agent.worker.report.epoch
        self.alive, self.stopping, self.program = True, False, None
        self.set_up, self.peer_is_dead = None, False
        self.deep_check = None
        self.wanted_round, self.finished_round = 0, -1
        update_report(stage=Stage.JOINING)
        if program:
            self.run_warm(program)

    def check(self, check_round):
        self.wanted_round = check_round

    def check_deeply(self, terms):
        self.deep_check = terms

    def run_warm(self, program):
        if program.set_up_only:
            self.set_up = program
            return
        self.program = program
        self.agent.starts.append((program.uid, program.attempt, self.launch.rank))
        self.update_report(stage=Stage.RUNNING)

    def stop(self, grace_seconds, peer_is_dead=False):
        self.stopping = True
        self.peer_is_dead |= peer_is_dead

    async def stack(self):
        return f"stack of rank {self.launch.rank}"

    async def survey(self, with_usage):
        if with_usage:
            self.update_report(usage=Usage(cpu_cores=1.0, memory_bytes=2**30))

    async def ended(self):
        self.end()

    def end(self, **news):
        if self.alive:
            self.alive = False
            self.update_report(ended=True, **news)

    def exit(self, code):
        if code == 0:
            self.end(attempt=Attempt(self.program.uid, self.program.attempt, succeeded=True))
        else:
            self.end(
                fault=Fault(Reason.PROGRAM_FAILED, Evidence.OWN, f"exited with code {code}", exit_code=code)
            )


class Agent:
    def __init__(
        self, system_uid, starts, pod_uid=None, pod_name=None, node=None, clock=time.time, version="agent"
    ):
        self.starts, self.pod_uid, self.pod_name, self.node = starts, pod_uid, pod_name, node
        self.processes = None
        self.reachable = True
        self._system_uid, self._clock = system_uid, clock
        self._boot(version)
        self.sent = [self.worker.report]

    def _boot(self, version):
        self.worker = LocalWorker(self._system_uid, self._launch, True, version, clock=self._clock)
        self.worker.report = replace(self.worker.report, boot=f"{next(_boots):08x}")

    def update(self, failure=None):
        """Carries out the update that it was ordered, if there is one."""
        report = self.worker.report
        if not report.updating_to or report.update_failure or not report.ended:
            return
        if failure:
            self.worker.update_report(update_failure=failure)
        else:
            self._boot(report.updating_to)
            self.worker.update_report(held=report.held)

    @property
    def running(self):
        return self.processes if self.processes and self.processes.alive else None

    def apply_order(self, order):
        finish(self.worker.apply_order(order))

    def _launch(self, launch, program, update_report):
        self.processes = Processes(self, launch, program, update_report)
        return self.processes
