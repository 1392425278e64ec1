"""The folder that all hosts share: the workload, its stamps, and one compilation cache for every side."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workload
from benchmarks.cluster import TIMEOUT_SECONDS, poll
from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem_sandbox.folder import write_atomically

IN_PODS = Path("/shared")
# By default JAX caches only what took a second to compile.
CACHE_EVERYTHING = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


@dataclass(frozen=True)
class Stamp:
    event: str
    attempt: int
    rank: int
    time: float
    seconds: float


def cache_variables(folder: Path) -> dict[str, str]:
    return {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache"), **CACHE_EVERYTHING}


def command(mode: str, name: str) -> list[str]:
    return ["python", str(IN_PODS / "workload.py"), mode, name]


class SharedFolder:
    def __init__(self, path: Path, hosts: int) -> None:
        self.path = path
        self.hosts = hosts
        path.mkdir()
        shutil.copy(workload.__file__, path)

    def pod_spec(self) -> Json:
        """Every process in such a pod uses the cache, for the checks too."""
        return self.pod_spec_with(cache_variables(IN_PODS))

    def system_spec(self) -> Json:
        """The usual way to give a system a cache, which only its runs use."""
        return {
            "compilationCache": str(IN_PODS / "cache"),
            "template": {"spec": self.pod_spec_with(CACHE_EVERYTHING)},
        }

    def pod_spec_with(self, variables: dict[str, str]) -> Json:
        container = {
            "name": labels.WORKER_CONTAINER,
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "volumeMounts": [{"name": "shared", "mountPath": str(IN_PODS)}],
        }
        return {
            "containers": [container],
            "volumes": [{"name": "shared", "hostPath": {"path": str(self.path)}}],
        }

    def write_flag(self, name: str, what: str, content: str = "") -> None:
        write_atomically(self.path / f"{name}.{what}", content.encode())

    def stamps(self, name: str, event: str, attempt: int | None = None) -> list[Stamp]:
        file = self.path / f"{name}.stamps"
        *whole_lines, _ = (file.read_text() if file.exists() else "").split("\n")
        stamps = (Stamp(**json.loads(line)) for line in whole_lines)
        return [stamp for stamp in stamps if stamp.event == event and attempt in (None, stamp.attempt)]

    async def reached(
        self, name: str, event: str, attempt: int = 1, seconds: float = TIMEOUT_SECONDS
    ) -> float:
        """The time at which the last host got there."""
        await poll(
            f"attempt {attempt} of {name} to have {event}",
            lambda: len(self.stamps(name, event, attempt)) >= self.hosts,
            seconds,
        )
        return max(stamp.time for stamp in self.stamps(name, event, attempt))
