"""One TPUSystem, driven as a user would. Each wait returns the time at which it ended."""

import itertools

from benchmarks.cluster import PODS, RUNS, SYSTEMS, TIMEOUT_SECONDS, Cluster
from tpusystem.api.common import API_VERSION, Json
from tpusystem.model.labels import CHECK_REQUEST, SURVEY_REQUEST, SYSTEM
from tpusystem.model.shape import Shape

_serials = itertools.count(1)


def new_name(stem: str) -> str:
    return f"{stem}-{next(_serials)}"


def condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions", []) if each["type"] == kind), {})


class System:
    def __init__(self, cluster: Cluster, spec: Json, stem: str = "bench", labels: Json | None = None) -> None:
        self.name = new_name(stem)
        self.selector = f"{SYSTEM}={self.name}"
        self.path = f"{SYSTEMS}/{self.name}"
        self._cluster = cluster
        self._spec = spec
        self._labels = labels

    @classmethod
    def of_shape(cls, cluster: Cluster, shape: Shape) -> "System":
        return cls(cluster, {"accelerator": shape.generation.name, "topology": shape.topology})

    @property
    def status(self) -> Json:
        return self._cluster.systems.status(self.name)

    @property
    def workers(self) -> list[Json]:
        return [worker for entry in self.status["slices"] for worker in entry["workers"]]

    def is_verified(self, after_epoch: int = 0) -> bool:
        status = self.status
        return (
            condition(status, "Ready").get("status") == "True"
            and status["verifiedEpoch"] == status["epoch"] > after_epoch
        )

    def is_idle(self, after_epoch: int = 0) -> bool:
        status = self.status
        launched = "launch" in status and "stopping" not in status["launch"]
        return self.is_verified(after_epoch) and launched and "activeRun" not in status

    async def create(self) -> None:
        await self._cluster.api.create(SYSTEMS, manifest("TPUSystem", self.name, self._spec, self._labels))

    async def idle(self, after_epoch: int = 0, seconds: float = TIMEOUT_SECONDS) -> float:
        """Waits until it is verified and free."""
        try:
            return await self._cluster.systems.until(
                f"{self.name} to be Ready", lambda: self.is_idle(after_epoch), seconds
            )
        except TimeoutError as error:
            raise TimeoutError(f"{error} {condition(self.status, 'Ready').get('message')}") from None

    async def edit(self, **spec: object) -> None:
        await self._cluster.merge(self.path, {"spec": spec})

    async def reinitialize(self) -> None:
        await self.edit(initializeToken=new_name("token"))

    async def request_check(self) -> str:
        request = new_name("check")
        await self._cluster.merge(self.path, {"metadata": {"annotations": {CHECK_REQUEST: request}}})
        return request

    async def check(self, seconds: float = TIMEOUT_SECONDS) -> float:
        """The answer proves that the operator is in touch with every worker."""
        request = await self.request_check()
        return await self._cluster.systems.until(
            "the check's answer", lambda: self.status.get("checkRequest") == request, seconds
        )

    async def survey(self, seconds: float = TIMEOUT_SECONDS) -> Json:
        """Asks for a survey, as `why` and `top` do."""
        request = new_name("survey")
        await self._cluster.merge(self.path, {"metadata": {"annotations": {SURVEY_REQUEST: request}}})
        await self._cluster.systems.until(
            "the survey's answer", lambda: self.status.get("survey", {}).get("request") == request, seconds
        )
        return dict(self.status["survey"])

    async def start_run(self, name: str, command: list[str], **spec: object) -> None:
        fields = {"system": self.name, "command": command, **spec}
        await self._cluster.api.create(RUNS, manifest("TPURun", name, fields))

    async def finished(self, run: str, seconds: float = TIMEOUT_SECONDS) -> Json:
        runs = self._cluster.runs
        await runs.until(f"{run} to end", lambda: "completionTime" in runs.status(run), seconds)
        return runs.status(run)

    async def succeeded(self, run: str, seconds: float = TIMEOUT_SECONDS) -> None:
        status = await self.finished(run, seconds)
        if status["phase"] != "Succeeded":
            raise RuntimeError(f"{run} failed: {status.get('failure')}")

    async def pods(self) -> list[Json]:
        pods: list[Json] = (await self._cluster.api.get(PODS, labelSelector=self.selector))["items"]
        return pods

    async def remove(self) -> None:
        await self._cluster.delete(self.path)
        await self._cluster.until_no_pods(labelSelector=self.selector)


async def until_operator_acts(cluster: Cluster) -> None:
    """Keeps the operator's own start out of whatever is measured next."""
    probe = System(cluster, {"accelerator": "v5e", "topology": "1x1", "state": "Shutdown"}, "probe")
    await probe.create()
    await cluster.systems.until("the operator to act", lambda: "phase" in probe.status)
    await probe.remove()


def manifest(kind: str, name: str, spec: Json, labels: Json | None = None) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
    }
