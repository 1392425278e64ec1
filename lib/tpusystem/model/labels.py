"""The labels, annotations and names by which the operator, the client and GKE find things."""

import hashlib

SYSTEM = "tpusystem.dev/system"
SLICE = "tpusystem.dev/slice"
WORKER = "tpusystem.dev/worker"
CHUNK_OF = "tpusystem.dev/piece-of"
SWEEP = "tpusystem.dev/sweep"
SERVICE_OF = "tpusystem.dev/service-of"
"""On a run's Service: the UID of that run, or of the first of those that it resumes."""

CHECK_REQUEST = "tpusystem.dev/check"
DEEP_CHECK_REQUEST = "tpusystem.dev/deep-check"
"""Any new value asks for a deep check. After a colon it may give the seconds for which the steps run."""
STACKS_REQUEST = "tpusystem.dev/stacks"
SURVEY_REQUEST = "tpusystem.dev/survey"
SECRETS_VERSION = "tpusystem.dev/secrets-version"
"""On a system: the version of its Secret that a run must find mounted before it starts."""
LINGER_SECONDS = "tpusystem.dev/linger-seconds"
"""On the system of `run --rm`: how long it stays after its run, for a client that then deletes it."""
RESTART_REQUEST = "tpusystem.dev/restart"
"""On a session's run: the number of the attempt that is to be restarted."""
RERUN_OF = "tpusystem.dev/rerun-of"
"""On a run: the UID of the one that it repeats."""
FILE_CHOICE = "tpusystem.dev/file-choice"
"""On a run: its --include, --exclude and --no-files as JSON, for `rerun --new-code`."""
FETCHED = "tpusystem.dev/fetched"
"""On a run: which files of its `smallOutputs` have been fetched, or `all`."""
DOWNLOADED = "tpusystem.dev/downloaded"
"""On a run: its client has fetched `spec.download`."""
DISCARDING_EDIT = "tpusystem.dev/discarding-edit"
"""On a system: the `edit_id` of the one edit or shutdown that may destroy held outputs."""
LEADER_ENDPOINT = "tpusystem.dev/endpoint"
"""On the operator's Lease."""
LEADER_VERSION = "tpusystem.dev/version"
"""On the operator's Lease: the version of the code that leads, whatever its image's tag says."""
VERSION = "app.kubernetes.io/version"
"""On the CRDs and on all that the chart installs."""

RUNS_CLAIM = "tpusystem-runs"
"""The claim that a namespace's systems keep their runs on, unless they have a runsFolder."""
WORKER_CONTAINER = "worker"
ANY_SYSTEM = "tpusystem-any-system"
"""Replaces the system's name in the names of the code ConfigMaps of runs with a selector."""

ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TOPOLOGY = "cloud.google.com/gke-tpu-topology"
NODE_POOL = "cloud.google.com/gke-nodepool"
PLACEMENT_POLICY = "cloud.google.com/placement-policy-name"
PHYSICAL_HOST = "cloud.google.com/gce-topology-host"
TPU_RESOURCE = "google.com/tpu"

_LABEL_LENGTH = 63
_HASH_LENGTH = 8


def digest(text: str, length: int = _HASH_LENGTH) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def shorten(name: str, limit: int = _LABEL_LENGTH) -> str:
    """The name itself if it fits, and otherwise its start with a hash of the whole."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - _HASH_LENGTH - 1].rstrip('.-')}-{digest(name)}"


def secret_name(system: str) -> str:
    return f"tpusystem-{shorten(system)}-secrets"


def chunk_name(system: str, chunk_digest: str) -> str:
    """The ConfigMap that holds one chunk of the code sent to a system."""
    return f"{shorten(system)}-code-{chunk_digest}"
