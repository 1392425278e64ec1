"""Whether a system's pods can have the local folder that it asks for."""

import re
from pathlib import PurePosixPath
from typing import Any

from tpusystem.api.system_spec import LocalCheckpoints
from tpusystem.model import labels, wire
from tpusystem.model.errors import InvalidSpec, quoted

_QUANTITY = re.compile(r"([0-9]+(?:\.[0-9]+)?)(?:([kKMGTP])(i?))?")
# The agent empties the folder for each run, and the image needs what is in these.
_OF_THE_IMAGE = (
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
    "/run",
    "/var/run",
)
_HOLDING_OTHERS = ("/home", "/opt", "/root", "/tmp", "/var")


def bytes_in(quantity: object) -> int | None:
    """None for the rarer forms of a Kubernetes quantity, such as `1e9`."""
    if not (found := _QUANTITY.fullmatch(str(quantity))):
        return None
    power = "KMGTP".index(found[2].upper()) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def check_local_checkpoints(local: LocalCheckpoints, template: dict[str, Any]) -> None:
    """Raises `InvalidSpec`. Call `check_template` first."""
    containers = template.get("spec", {}).get("containers", ())
    worker: dict[str, Any] = next((one for one in containers if one["name"] == labels.WORKER_CONTAINER), {})
    path = PurePosixPath(local.path)
    mounts = (PurePosixPath(mount["mountPath"]) for mount in worker.get("volumeMounts", ()))
    is_taken = local.path in _HOLDING_OTHERS or any(map(path.is_relative_to, _OF_THE_IMAGE))
    if (is_taken and local.path != wire.LOCAL_CHECKPOINTS) or any(one.is_relative_to(path) for one in mounts):
        raise InvalidSpec(
            f"spec.localCheckpoints.path, {quoted(local.path)}, holds other files, and is emptied for each "
            "run. Choose a new folder, such as /local, or leave it out."
        )
    limit = worker.get("resources", {}).get("limits", {}).get("memory")
    if (most := bytes_in(limit)) and most <= (bytes_in(local.size) or 0):
        raise InvalidSpec(
            f"spec.localCheckpoints.size, {local.size}, leaves nothing of the worker's memory limit, "
            f"{limit}, against which it counts. Raise the limit by that much."
        )
