"""A pod's volumes, as folders on this machine. Those filled from the API server are kept up to date."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.folder import SandboxFolder, remove_tree, write_atomically
from tpusystem_sandbox.kubelet.api import Api, request_token
from tpusystem_sandbox.kubelet.claims import shared_folder
from tpusystem_sandbox.kubelet.environment import ConfigError, expand, field_value, read_content
from tpusystem_sandbox.kubelet.image import Mount

REFRESH_SECONDS = 2
RENEW_AT_SHARE_OF_LIFETIME = 0.8
LIBTPU_LOGS = Path("/tmp/tpu_logs")


class VolumeFile(NamedTuple):
    content: bytes
    mode: int


class Volume:
    def __init__(self, api: Api, spec: Json, parent: Path, sandbox: SandboxFolder) -> None:
        self._api = api
        self._sandbox = sandbox
        self._spec = spec
        self._files: dict[str, VolumeFile] = {}
        self._immutable: dict[int, dict[str, VolumeFile]] = {}
        self._tokens: dict[str, tuple[bytes, float]] = {}
        self.path = Path(spec["hostPath"]["path"]) if "hostPath" in spec else parent / spec["name"]
        kind = next((key for key in ("projected", "configMap", "secret", "downwardAPI") if key in spec), None)
        self._sources: list[Json] = []
        if kind:
            # Each of the others is a projected volume with one source.
            self._sources = spec[kind].get("sources") or [] if kind == "projected" else [{kind: spec[kind]}]
            self._mode: int = spec[kind]["defaultMode"]

    async def set_up(self, pod: Json) -> None:
        try:
            self.path = await shared_folder(self._api, self._sandbox, pod, self._spec) or self.path
            self._create()
            await self.refresh(pod)
        except (ConfigError, ApiError, OSError) as error:
            name = self._spec["name"]
            raise ConfigError(f'MountVolume.SetUp failed for volume "{name}" : {error}') from error

    async def refresh(self, pod: Json) -> None:
        files: dict[str, VolumeFile] = {}
        for source in self._sources:
            files |= self._immutable.get(id(source)) or await self._project(pod, source)
        for name in self._files.keys() - files.keys():
            (self.path / name).unlink(missing_ok=True)
        for name, file in files.items():
            if file != self._files.get(name):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self.path / name, file.content, file.mode)
        self._files = files

    def mount(self, request: Json, variables: dict[str, str]) -> Mount:
        inside = request.get("subPath") or expand(request.get("subPathExpr", ""), variables)
        source = self.path / inside
        if not source.exists():
            source.mkdir(parents=True)
        shared = self._spec.get("persistentVolumeClaim") or self._spec.get("csi", {})
        read_only = bool(self._sources or request.get("readOnly") or shared.get("readOnly"))
        return Mount(source, Path("/", request["mountPath"]), read_only)

    def _create(self) -> None:
        kind = self._spec.get("hostPath", {}).get("type")
        if self.path.exists():
            return
        if kind == "FileOrCreate":
            self.path.touch()
        elif not kind or kind == "DirectoryOrCreate":
            self.path.mkdir(parents=True)
        else:
            raise ConfigError(f"hostPath type check failed: {self.path} is not a {kind.lower()}")

    async def _project(self, pod: Json, source: Json) -> dict[str, VolumeFile]:
        if token := source.get("serviceAccountToken"):
            return {token["path"]: VolumeFile(await self._token(pod, token), self._mode)}
        if "downwardAPI" in source:
            items = [item for item in source["downwardAPI"].get("items", []) if "fieldRef" in item]
            return {
                item["path"]: self._file(field_value(pod, item["fieldRef"]["fieldPath"]).encode(), item)
                for item in items
            }
        kind = next((key for key in ("configMap", "secret") if key in source), None)
        if kind is None:
            return {}
        reference = source[kind]
        data, immutable = await read_content(self._api, pod, f"{kind.lower()}s", reference)
        items = reference.get("items") or [{"key": key, "path": key} for key in data]
        missing = [item["key"] for item in items if item["key"] not in data]
        if missing and not reference.get("optional"):
            raise ConfigError(f"{kind.lower()} references non-existent key: {missing[0]}")
        files = {item["path"]: self._file(data[item["key"]], item) for item in items if item["key"] in data}
        if immutable:
            # A real kubelet does not ask for it again either.
            self._immutable[id(source)] = files
        return files

    def _file(self, content: bytes, item: Json) -> VolumeFile:
        return VolumeFile(content, item.get("mode", self._mode))

    async def _token(self, pod: Json, source: Json) -> bytes:
        token, renew_at = self._tokens.get(source["path"], (b"", 0.0))
        if time.time() >= renew_at:
            account, lifetime = pod["spec"]["serviceAccountName"], source["expirationSeconds"]
            token = (await request_token(self._api, pod["metadata"], account, source)).encode()
            self._tokens[source["path"]] = token, time.time() + lifetime * RENEW_AT_SHARE_OF_LIFETIME
        return token


def emptied_libtpu_logs(node_folder: Path) -> Mount:
    """On GKE the folder is the node's, and the device plugin empties it when a new pod gets the chips."""
    folder = node_folder / LIBTPU_LOGS.name
    remove_tree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return Mount(folder, LIBTPU_LOGS, read_only=False)


async def keep_fresh(volumes: list[Volume], pod: Json) -> None:
    while True:
        await asyncio.sleep(REFRESH_SECONDS)
        for volume in volumes:
            # As on a real node, a volume keeps its files when their source is deleted.
            with suppress(ConfigError, ApiError):
                await volume.refresh(pod)
