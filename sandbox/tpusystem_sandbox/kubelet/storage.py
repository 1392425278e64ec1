"""Enforces a pod's `ephemeral-storage` limits and its volumes' `sizeLimit`, with a kubelet's messages."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kubernetes.utils.quantity import parse_quantity

from tpusystem.api.common import Json
from tpusystem_sandbox.kubelet.container import ContainerRunner

SAMPLE_SECONDS = 1


async def first_excess(
    spec: Json, containers: Mapping[str, ContainerRunner], folders: Mapping[str, Path]
) -> str | None:
    """Waits until the pod is over a limit, and says which. Returns None for a pod without limits."""
    volumes = {one["name"]: one["emptyDir"] for one in spec.get("volumes", []) if "emptyDir" in one}
    limits = {
        one["name"]: limit
        for one in spec["containers"]
        if (limit := one.get("resources", {}).get("limits", {}).get("ephemeral-storage"))
    }

    def excesses() -> Iterator[str]:
        used = {name: _bytes_in(folders[name]) for name in volumes}
        for name, volume in volumes.items():
            if "sizeLimit" in volume and used[name] > parse_quantity(volume["sizeLimit"]):
                yield f'Usage of EmptyDir volume "{name}" exceeds the limit "{volume["sizeLimit"]}". '
        written = {
            name: one.process.written_bytes() if one.process else 0 for name, one in containers.items()
        }
        on_disk = sum(used[name] for name, volume in volumes.items() if not volume.get("medium"))
        total = sum(map(parse_quantity, limits.values()))
        if limits and on_disk + sum(written.values()) > total:
            shown = next(iter(limits.values())) if len(limits) == 1 else total
            yield f"Pod ephemeral local storage usage exceeds the total limit of containers {shown}. "
        for name, limit in limits.items():
            if written[name] > parse_quantity(limit):
                yield f'Container {name} exceeded its local ephemeral storage limit "{limit}". '

    while limits or any("sizeLimit" in volume for volume in volumes.values()):
        await asyncio.sleep(SAMPLE_SECONDS)
        if excess := await asyncio.to_thread(next, excesses(), None):
            return excess
    return None


def _bytes_in(folder: Path) -> int:
    """A file with several links counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = Path(parent, name).lstat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
