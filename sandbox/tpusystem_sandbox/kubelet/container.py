"""Pulls, starts, probes, stops and restarts one container, and reports its status."""

import asyncio
import signal
import time
from collections.abc import Callable
from uuid import uuid4

from kubernetes.utils.quantity import parse_quantity

from tpusystem.api.common import Json
from tpusystem_sandbox.kubelet.api import now
from tpusystem_sandbox.kubelet.environment import ConfigError
from tpusystem_sandbox.kubelet.launch import ContainerLauncher
from tpusystem_sandbox.kubelet.logs import Log
from tpusystem_sandbox.kubelet.probes import verdicts
from tpusystem_sandbox.kubelet.process import ContainerProcess, ProcessSpec, StartError
from tpusystem_sandbox.kubelet.tasks import Tasks, until_any

BACK_OFF_SECONDS = (0, 10, 20, 40, 80, 160, 300)
HEALTHY_AFTER_SECONDS = 600
# The operator's back-off is kept short, because people and tests kill it again and again.
OPERATORS_NAMESPACE, OPERATORS_LONGEST_BACK_OFF = "tpusystem", 1
RETRY_SECONDS = 1
MEMORY_SAMPLE_SECONDS = 0.5
START_FAILED = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
    "runc create failed: unable to start container process: error during container init"
)


class ContainerRunner:
    def __init__(
        self, launcher: ContainerLauncher, spec: Json, policy: str, changed: Callable[[], None]
    ) -> None:
        self.name: str = spec["name"]
        has_inits = launcher.pod["spec"].get("initContainers")
        self.state: Json = {"waiting": {"reason": "PodInitializing" if has_inits else "ContainerCreating"}}
        self.started = asyncio.Event()
        self.ready = False
        self.process: ContainerProcess | None = None
        self.log: Log | None = None
        self.previous_log: Log | None = None
        self._launcher = launcher
        self._spec = spec
        self._policy = policy
        self._changed = changed
        self._last_state: Json = {}
        self._id = ""
        self._starts = 0
        self._out_of_memory = False
        self._stopping = asyncio.Event()

    @property
    def succeeded(self) -> bool:
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)

    def status(self) -> Json:
        return {
            "name": self.name,
            "image": self._spec["image"],
            "imageID": "",
            "containerID": self._id,
            "state": self.state,
            "lastState": self._last_state,
            "restartCount": max(0, self._starts - 1),
            "started": self.started.is_set(),
            "ready": self.ready,
        }

    async def run(self) -> None:
        """Returns once the container has ended and will not be started again."""
        crashes = 0
        while launch := await self._prepare():
            began = time.monotonic()
            ending = await self._run_once(launch)
            again = self._policy == "Always" or (self._policy == "OnFailure" and ending["exitCode"] != 0)
            if not again or self._stopping.is_set():
                self._enter({"terminated": ending})
                return
            crashes = 0 if time.monotonic() - began > HEALTHY_AFTER_SECONDS else crashes
            pause = BACK_OFF_SECONDS[min(crashes, len(BACK_OFF_SECONDS) - 1)]
            if self._launcher.pod["metadata"]["namespace"] == OPERATORS_NAMESPACE:
                pause = min(pause, OPERATORS_LONGEST_BACK_OFF)
            crashes += 1
            self._last_state, self.previous_log = {"terminated": ending}, self.log
            if pause:
                self._wait("CrashLoopBackOff", f"back-off {pause}s restarting failed container={self.name}")
                await until_any(self._stopping, seconds=pause)
            else:
                self._enter({"waiting": {"reason": "ContainerCreating"}})
        if self._last_state:
            self._enter(self._last_state)

    def stop(self) -> None:
        """Sends SIGTERM, once, and forbids another start."""
        if self.process and not self._stopping.is_set():
            self.process.signal(signal.SIGTERM)
        self._stopping.set()

    def kill(self) -> None:
        self._stopping.set()
        if self.process:
            self.process.signal(signal.SIGKILL)

    def _enter(self, state: Json) -> None:
        if state != self.state:
            self.state = state
            self._changed()

    def _wait(self, reason: str, message: str) -> None:
        self._enter({"waiting": {"reason": reason, "message": message}})

    async def _prepare(self) -> ProcessSpec | None:
        """Retries until the container can start. Returns None if it is stopped first."""
        name, pulls = self._spec["image"], 0
        while not self._stopping.is_set():
            if image := self._launcher.site.cluster.images.pull(name):
                try:
                    launch = await self._launcher.prepare(self._spec, image)
                    return None if self._stopping.is_set() else launch
                except (ConfigError, OSError) as error:
                    self._wait("CreateContainerConfigError", str(error))
            else:
                pulls += 1
                cause = f'failed to pull and unpack image "{name}": not found'
                back_off = f'Back-off pulling image "{name}": ErrImagePull: {cause}'
                self._wait(*(("ErrImagePull", cause) if pulls == 1 else ("ImagePullBackOff", back_off)))
            await until_any(self._stopping, seconds=RETRY_SECONDS)
        return None

    async def _run_once(self, launch: ProcessSpec) -> Json:
        self.log = log = Log()
        process, watchers = ContainerProcess(log), Tasks()
        self._starts += 1
        self._id = f"sandbox://{uuid4().hex}"
        self._out_of_memory = False
        began = now()
        try:
            await process.start(self._launcher.site.cluster.folder.tools / "bwrap", launch)
            self.process = process
            if self._stopping.is_set():
                process.signal(signal.SIGKILL)
            self._enter({"running": {"startedAt": began}})
            watchers.start(self._probe(process, watchers))
            watchers.start(log.keep_rotating())
            if limit := self._spec.get("resources", {}).get("limits", {}).get("memory"):
                watchers.start(self._enforce_memory(process, int(parse_quantity(limit))))
            code = await process.wait()
            reason = "OOMKilled" if self._out_of_memory else "Error" if code else "Completed"
        except StartError as error:
            code, reason, message = 128, "StartError", f"{START_FAILED}: {error}"
        finally:
            watchers.cancel()
            log.close()
            self.process, self.ready = None, False
            self.started.clear()
        if reason != "StartError":
            message = self._termination_message(code, log)
        times = {"startedAt": began, "finishedAt": now()}
        return {"exitCode": code, "reason": reason, "message": message, "containerID": self._id, **times}

    def _termination_message(self, code: int, log: Log) -> str:
        words = self._launcher.termination_file(self._spec).read_bytes()[-4096:]
        if code and not words and self._spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            words = log.tail(80)[-2048:]
        return words.decode(errors="replace")

    async def _enforce_memory(self, process: ContainerProcess, limit: int) -> None:
        while True:
            await asyncio.sleep(MEMORY_SAMPLE_SECONDS)
            if process.exceeds(limit):
                self._out_of_memory = True
                process.signal(signal.SIGKILL)

    async def _probe(self, process: ContainerProcess, watchers: Tasks) -> None:
        spec, address = self._spec, self._launcher.pod["status"]["podIP"]
        if "startupProbe" in spec and not await anext(verdicts(spec["startupProbe"], spec, address)):
            await self._end_unhealthy(process, "Startup")
            return
        self.started.set()
        self.ready = "readinessProbe" not in spec
        self._changed()
        if "livenessProbe" in spec:
            watchers.start(self._probe_liveness(process, address))
        if "readinessProbe" in spec:
            async for ready in verdicts(spec["readinessProbe"], spec, address):
                if ready != self.ready:
                    self.ready = ready
                    self._changed()

    async def _probe_liveness(self, process: ContainerProcess, address: str) -> None:
        async for alive in verdicts(self._spec["livenessProbe"], self._spec, address):
            if not alive:
                await self._end_unhealthy(process, "Liveness")

    async def _end_unhealthy(self, process: ContainerProcess, probe: str) -> None:
        pod = self._launcher.pod
        await self._launcher.site.cluster.api.warn(
            "Pod", pod["metadata"], "Unhealthy", f"{probe} probe failed"
        )
        process.signal(signal.SIGTERM)
        await asyncio.sleep(pod["spec"]["terminationGracePeriodSeconds"])
        process.signal(signal.SIGKILL)
