"""The runtime, as the supervisor sees it. It checks the chips, and may then become a Warm run's program."""

import os
import socket
from dataclasses import replace

from tpusystem.model import marks
from tpusystem.model.deep_checks import DeepCheckTerms
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem_agent.failures import chips
from tpusystem_agent.ipc import runtime_messages as messages
from tpusystem_agent.ipc.channel import Message
from tpusystem_agent.supervisor.epoch.attempt import PreparedProgram
from tpusystem_agent.supervisor.epoch.main_process.base import MainProcess, StartFailed
from tpusystem_agent.supervisor.monitoring.exits.evidence import ExitEvidence
from tpusystem_agent.supervisor.processes.async_channel import AsyncChannel
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.priming.recipe import Recipe

_SHARED_CHECKS = "tpusystem-checks"


class RuntimeProcess(MainProcess):
    _channel: AsyncChannel | None = None

    async def serve(self, evidence: ExitEvidence) -> None:
        await chips.wait_until_free()
        ours, theirs = socket.socketpair()
        self._channel = AsyncChannel(ours)
        await self._fork(theirs.detach())
        self._send(self._first_message())
        # If the runtime dies, its exit will say how.
        while message := await self._channel.receive():
            self._report(message, evidence)

    async def start_program(self, prepared: PreparedProgram) -> None:
        self._send(
            messages.RunProgram(
                command=prepared.program.command,
                variables=prepared.variables,
                directory=str(prepared.directory),
                code=tuple(map(str, prepared.code)),
                packages=str(prepared.packages) if prepared.packages else None,
                descriptors=(prepared.console.theirs,) if prepared.console else (),
            )
        )

    def check(self, check_round: int) -> None:
        self._send(messages.RunChecks(check_round))

    def check_deeply(self, terms: DeepCheckTerms) -> None:
        self._send(messages.RunDeepCheck(terms))

    def ask_to_exit(self) -> None:
        self._send(messages.ShutDown())

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    async def _fork(self, channel: int) -> None:
        descriptors = channel, self._output.pipe(marks.LineKind.OUT), self._output.pipe(marks.LineKind.ERR)
        try:
            pid = await self._pod.fork_server.fork(descriptors)
        except ChildProcessError as error:
            message = f"could not start a runtime: {error}"
            raise StartFailed(Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, message)) from error
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._on_spawn(pid, self._pod.children.exit_of(pid))

    def _first_message(self) -> messages.OpenChips:
        cache = variables.shared_cache(self._launch.compilation_cache)
        return messages.OpenChips(
            launch=self._launch,
            variables=variables.for_launch(self._launch, self._pod.paths),
            saved_checks=str(self._pod.paths.saved_checks),
            # A bucket's URL would be slower to ask than the compiler.
            shared_checks=f"{cache}/{_SHARED_CHECKS}" if cache and cache.startswith("/") else None,
            # If the shared code crashes a pod's first runtime, the next one compiles and replaces it.
            read_shared_checks=self._pod.fork_server.runtimes_forked == 1,
        )

    def _report(self, message: Message, evidence: ExitEvidence) -> None:
        match message:
            case messages.StageReached(stage):
                self._reporter.update(stage=stage)
            case messages.ChipsOpened(host):
                self._reporter.update(host=host)
            case messages.ChecksPassed(check_round, rates):
                self._reporter.update(stage=Stage.VERIFIED, checked_round=check_round, rates=rates)
                if self._launch.preload:
                    self._pod.primer.prime_with_a_guess(Recipe.for_preload(self._launch, self._pod.paths))
            case messages.DeepCheckEnded(found):
                self._reporter.update(deep_check=found)
            case messages.Failed(fault) if fault.reason is Reason.START_FAILED:
                raise StartFailed(fault)
            case messages.Failed(fault):
                self._reporter.fail(evidence.explained(replace(fault, output=self._output.tail())))

    def _send(self, message: Message) -> None:
        if self._channel:
            self._channel.send(message)
