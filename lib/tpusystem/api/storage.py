"""A namespace's storage: the claim on which its systems keep their runs, unless they have a runsFolder."""

from typing import Any

from tpusystem.api import buckets
from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.system_status import PodSet
from tpusystem.model.errors import listed
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem.model.wire import HOME

CLAIM_FOLDER = f"{HOME}/runs"
"""Where workers mount the claim. All systems share it, so a run that moves finds its files."""
SHARED = "ReadWriteMany"
SIMULATED = "tpusystem.dev/simulated"
"""The annotation on the sandbox's storage class and bucket driver."""
UNBOUND = f"The claim {RUNS_CLAIM} has no volume yet: see `kubectl describe pvc {RUNS_CLAIM}`."


def runs_folder_of(spec: SystemSpec, pods: PodSet | None) -> str | None:
    """Returns the folder whose files outlast these pods, or None if they have only their own disks."""
    return spec.runs_folder or (CLAIM_FOLDER if pods and pods.claim else None)


def is_bound(claim: dict[str, Any]) -> bool:
    return bool(claim["status"].get("phase") == "Bound")


def is_a_bucket(claim: dict[str, Any]) -> bool:
    return bool(claim["metadata"].get("annotations", {}).get(buckets.SIDECAR, "").lower() == "true")


def flaw_of_claim(claim: dict[str, Any]) -> str | None:
    """Says why new pods cannot mount the claim. Being unbound is no flaw: it may be waiting for a pod."""
    spec, name = claim["spec"], f"The claim {RUNS_CLAIM}"
    remedy = "Delete it, and make another with `kubectl tpu storage create`."
    if claim["metadata"].get("deletionTimestamp"):
        return (
            f"{name} is being deleted, so no new pod can mount it. "
            "It goes when every system that uses it has been shut down."
        )
    if SHARED not in (modes := spec.get("accessModes", ())):
        return f"{name} is {listed(modes)}, and must be {SHARED} for all hosts to write to it. {remedy}"
    if spec.get("volumeMode") == "Block":
        return f"{name} is a block device, and must be a file system. {remedy}"
    if claim["status"].get("phase") == "Lost":
        return f"{name} has lost its volume. {remedy}"
    return None
