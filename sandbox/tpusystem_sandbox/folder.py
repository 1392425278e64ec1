"""A sandbox's folder. It holds all that another process needs to use the sandbox or to end it."""

import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.network import Network


@dataclass(frozen=True)
class SandboxRecord:
    network: int
    tools: str
    made_folder: bool


class SandboxFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.marker = root / "tpusystem-sandbox.json"
        self.kubeconfig = root / "kubeconfig"
        self.bin = root / "bin"
        self.cache = root / "cache"
        self.etcd = root / "etcd"
        self.logs = root / "logs"
        self.nodes = root / "nodes"
        self.pids = root / "pids"
        self.pki = root / "pki"
        self.pods = root / "pods"
        self.volumes = root / "volumes"

    @property
    def _subfolders(self) -> tuple[Path, ...]:
        of_the_cluster = self.bin, self.cache, self.etcd, self.logs, self.pids, self.pki
        return *of_the_cluster, self.nodes, self.pods, self.volumes

    @cached_property
    def _record(self) -> SandboxRecord:
        return SandboxRecord(**json.loads(self.marker.read_text()))

    @property
    def network(self) -> Network:
        return Network(self._record.network)

    @property
    def tools(self) -> Path:
        return Path(self._record.tools)

    def create(self, network: Network, tools: Path) -> None:
        record = SandboxRecord(network.number, str(tools), made_folder=not self.root.exists())
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if any(self.root.iterdir()):
                raise SandboxError(f"{self.root} is not empty. Give the sandbox a new or empty folder.")
            with self.marker.open("x") as marker:
                json.dump(asdict(record), marker)
        except OSError as error:
            raise SandboxError(f"Cannot keep a sandbox in {self.root}: {error.strerror}.") from error
        for subfolder in self._subfolders:
            subfolder.mkdir(mode=0o700)

    def remove(self) -> None:
        """Removes what `create` made, and nothing that someone put beside it."""
        made_folder = self._record.made_folder
        for subfolder in self._subfolders:
            remove_tree(subfolder)
        self.kubeconfig.unlink(missing_ok=True)
        self.marker.unlink()
        if made_folder and not any(self.root.iterdir()):
            self.root.rmdir()


def remove_tree(root: Path) -> None:
    """Like `rm -rf`, also where a pod left folders that their owner may not write to."""
    for parent, names, _ in os.walk(root):
        for folder in (Path(parent, name) for name in names):
            if not folder.is_symlink():
                with suppress(OSError):
                    folder.chmod(stat.S_IRWXU)
    shutil.rmtree(root, ignore_errors=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    """A reader sees the old content or the new, never a part."""
    draft = path.with_name(f"..{path.name}.new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)
    draft.replace(path)
