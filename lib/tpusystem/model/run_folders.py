"""What is stored of a run. A pod's own disk and a system's `runsFolder` have the same layout.

train-6f1c0b1e/
    output/                             TPUSYSTEM_OUTPUT_DIR; on a volume, a link if the run resumes another
    held.json                           on a pod's disk: the outputs may not be pruned yet
    fetched.jsonl                       on a pod's disk: the files that a client has received whole
    wheels-ready-1                      on a volume: the wheels that attempt 1 needs are in the shared cache
    worker-0/
        attempt-1/000000000000000.log   the marked log, in segments named after their offsets
        files/                          what the run wrote in its own folder
        outside/                        what it wrote elsewhere and was to be downloaded, by absolute path
        left-out.txt                    the paths of files that were too large to keep
        copying.txt                     on a volume: files/ and outside/ have not all arrived
        working-dir.txt
        written.json                    when the run wrote, and what was to be downloaded
        written-in-1.json               the names in files/ that attempt 1 wrote
"""

from dataclasses import dataclass
from pathlib import Path

from tpusystem.model import labels

RUNS = "runs"
"""The runs folder on a pod's own disk. This and the next four are in the agent's work folder."""
FILES = "files"
EPOCH = "stacks"
SOCKET = "agent.sock"
FETCHED_FROM = "fetched-from"
"""It has an empty file for each run folder whose `fetched.jsonl` the agent has yet to read."""

HELD = "held.json"


def short_uid(uid: str) -> str:
    return uid[:8]


def _run_key(name: str, uid: str) -> str:
    """A name can be used again."""
    return f"{labels.shorten(name)}-{short_uid(uid)}"


def worker_name(slice_index: int, worker: int, slices: int) -> str:
    return f"{slice_index}/{worker}" if slices > 1 else str(worker)


def worker_folder(worker: str) -> str:
    return f"worker-{worker.replace('/', '-')}"


@dataclass(frozen=True)
class RunFolder:
    """One worker's view of it."""

    path: Path
    worker: str

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def held(self) -> Path:
        return self.path / HELD

    @property
    def fetched(self) -> Path:
        return self.path / "fetched.jsonl"

    @property
    def own(self) -> Path:
        return self.path / worker_folder(self.worker)

    @property
    def kept(self) -> Path:
        return self.own / FILES

    @property
    def outside(self) -> Path:
        return self.own / "outside"

    @property
    def copying(self) -> Path:
        return self.own / "copying.txt"

    @property
    def written(self) -> Path:
        return self.own / "written.json"

    @property
    def left_out(self) -> Path:
        return self.own / "left-out.txt"

    @property
    def working_dir(self) -> Path:
        return self.own / "working-dir.txt"

    def wheels_ready(self, attempt: int) -> Path:
        return self.path / f"wheels-ready-{attempt}"

    def log(self, attempt: int) -> Path:
        return self.own / f"attempt-{attempt}"


def run_folders(work: Path, runs_folder: str | None, name: str, uid: str, worker: str) -> list[RunFolder]:
    """The one on the pod's disk, and then the one on a volume if there is one."""
    key = _run_key(name, uid)
    return [RunFolder(Path(root, key), worker) for root in (work / RUNS, runs_folder) if root]
