"""What a user asks of a TPUSystem."""

from enum import Enum
from typing import Annotated, Any

from pydantic import ConfigDict, Field, WithJsonSchema

from tpusystem.api import admission, deep_check
from tpusystem.api.common import Count, Model, Positive
from tpusystem.api.notifications import MOST_CHANNELS, ChannelName
from tpusystem.api.template import TEMPLATE_SCHEMA
from tpusystem.model.catalog import MAX_HOSTS
from tpusystem.model.inputs import InputMode
from tpusystem.model.replication import AXES, CoresPerReplica
from tpusystem.model.wire import LOCAL_CHECKPOINTS

MOST_SPARES = 64
_MODULE = r"^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$"


class Platform(str, Enum):
    TPU = "tpu"
    CPU = "cpu"


class State(str, Enum):
    INITIALIZED = "Initialized"
    SHUTDOWN = "Shutdown"


class AfterChecks(str, Enum):
    HOLD = "Hold"
    RELEASE = "Release"


class Timeouts(Model):
    initialize_seconds: Positive = 300
    """How long the workers may take to start once all have nodes. They get the same time again to join JAX
    and pass the checks."""
    shutdown_seconds: Count = 60
    """How long an orderly shutdown may take before the JAX processes are killed."""


class Checks(Model):
    interval_seconds: Count = 600
    """How often an idle system is checked again. 0 turns these repeated checks off."""
    deep_interval_seconds: Positive | None = None
    """How often an idle system and each spare slice get a deep check, which looks for flaky chips and slow
    links. By default one runs only when you ask for it."""
    deep_seconds: Annotated[int, Field(ge=1, le=deep_check.LONGEST_SECONDS)] | None = None
    """How long every chip runs training steps in a deep check. The default is 60."""


class Recovery(Model):
    max_attempts: Positive = 5
    """After this many failures in a row, the system becomes Failed and frees its nodes."""
    grow_after_seconds: Count = 120
    """How long a returned slice must be available before a run with `minSlices` restarts to use it. The wait
    doubles for each such restart in the last two hours."""


class LocalCheckpoints(Model):
    size: str = Field(max_length=16, pattern=r"^[1-9][0-9]*(\.[0-9]+)?[MGT]i?$")
    """The folder's size on each host, such as `16Gi`. Its contents count against the pod's memory limit."""
    path: str = Field(
        default=LOCAL_CHECKPOINTS, max_length=1024, pattern=r"^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$"
    )
    """Where the folder is mounted. Programs find this path in `TPUSYSTEM_LOCAL_CHECKPOINT_DIR`."""


class ReplicationSpec(Model):
    model_config = ConfigDict(use_enum_values=True)

    cores_per_replica: CoresPerReplica | None = None
    """How many JAX devices form one replica."""
    computation_shape: tuple[Positive, ...] | None = Field(default=None, min_length=AXES, max_length=AXES)
    """The block of the mesh that one replica occupies, as `[x, y, z, core]`. It is an alternative to
    `coresPerReplica`."""
    replicas: Positive | None = None
    """The number of replicas that you expect. Any other result is an error. If it is 1, and `coresPerReplica`
    and `computationShape` are unset, only one device is used."""
    input_mode: InputMode = Field(default=InputMode.PER_HOST, validate_default=True)
    """Whether the input function is called for each replica, for each host, or once for all replicas."""
    train_batch_size: Positive | None = None
    """The global batch size for training."""
    eval_batch_size: Positive | None = None
    """The global batch size for evaluation."""
    predict_batch_size: Positive | None = None
    """The global batch size for prediction."""
    eval_on_tpu: bool = Field(default=True, alias="evalOnTPU")
    """If false, evaluation runs on the CPU."""
    input_partition_dims: tuple[Positive, ...] | None = Field(default=None, max_length=16)
    """Into how many parts each dimension of an input is split. The product must equal the number of devices
    in a replica."""
    allow_multi_host_eval: bool = False
    """Allows evaluation and prediction on several hosts when `inputMode` is not `Broadcast`."""


class SystemSpec(Model):
    """The spec describes the slices that you want, and the pods that run on them."""

    model_config = ConfigDict(json_schema_extra=admission.SYSTEM)

    accelerator: str = Field(max_length=64, json_schema_extra=admission.ACCELERATOR)
    """The TPU generation: `v4`, `v5e`, `v5p`, `v6e` or `tpu7x`. You can also give GKE's label value, a
    machine type, or a name with a size such as `v5litepod-16`, `tpu-v6e-16` or `tpu7x-4x4x4`."""
    topology: str | None = Field(default=None, max_length=32, json_schema_extra=admission.TOPOLOGY)
    """The shape of one slice in chips, such as `4x4` or `2x2x4`. You can leave it out if `accelerator`
    includes a size, or is a machine type and you want one host."""
    chips_per_host: Annotated[int, Field(ge=1, le=8)] | None = None
    """Needed only for 2x4, which is two hosts of 4 chips by default and can also be one host of 8."""
    slices: int = Field(default=1, ge=1, le=MAX_HOSTS)
    """How many slices of this shape the system has. A program runs across all of them."""
    spare_slices: int = Field(default=0, ge=0, le=MOST_SPARES)
    """How many extra slices are kept ready to replace a lost one. Changing this number does not disturb the
    slices in use."""
    node_pools: tuple[Annotated[str, Field(max_length=63)], ...] | None = Field(default=None, max_length=1024)
    """Restricts the system to these node pools. A change applies the next time that it needs a pool."""
    platform: Platform = Platform.TPU
    """With `cpu`, the system runs on ordinary nodes of any cluster, and CPU devices simulate the chips."""
    state: State = State.INITIALIZED
    """`Shutdown` stops the system and deletes its pods, but keeps this resource. An active run is queued
    again."""
    after_checks: AfterChecks = AfterChecks.HOLD
    """`Hold` keeps the nodes for runs. `Release` frees them for another workload once the checks have passed
    and the topology is in the status."""
    idle_shutdown_seconds: Count | None = None
    """Frees the nodes after this long without a run. The next run starts the system again. The Helm chart may
    set a default."""
    initialize_token: str = Field(default="", max_length=253)
    """Change this to any new value to initialize and check the system again on the same pods. The contents of
    device memory are lost."""
    image: str | None = Field(default=None, min_length=1, max_length=1024)
    """The workers' container image. It needs Python 3.10 or later and JAX. The Helm chart sets the
    default."""
    python: str = Field(default="python3", min_length=1, max_length=1024)
    """The Python interpreter in that image."""
    template: Annotated[dict[str, Any], WithJsonSchema(TEMPLATE_SCHEMA)] | None = None
    """A pod template for volumes, variables, selectors and sidecars. It is merged into the workers' pods,
    whose main container is called `worker`."""
    compilation_cache: str | None = Field(default=None, min_length=1, max_length=1024)
    """A folder or `gs://` URL that all hosts share, for JAX's compilation cache. It is never cleared."""
    preload: tuple[Annotated[str, Field(max_length=253, pattern=_MODULE)], ...] | None = Field(
        default=None, max_length=64
    )
    """Modules in the image, such as `orbax.checkpoint`, to import before a Warm or Primed run starts."""
    discard_outputs: bool | None = None
    """If true, outputs that exist only on the pods' disks may be deleted before anybody has downloaded them.
    By default the system keeps them until then."""
    runs_folder: str | None = Field(default=None, min_length=1, max_length=1024)
    """A folder on a shared volume of `template`, which keeps runs' logs and results after the pods are gone.
    By default the namespace's storage is used, if it has any."""
    local_checkpoints: LocalCheckpoints | None = None
    """Gives each host a folder in memory for frequent checkpoints. It survives a run's restarts, and is
    emptied for the next run."""
    notify: tuple[ChannelName, ...] | None = Field(default=None, max_length=MOST_CHANNELS)
    """The notification channels to tell when the system fails or holds idle chips. By default, the
    namespace's default channels are told."""
    timeouts: Timeouts = Timeouts()
    """Time limits for starting and stopping. Time spent waiting for nodes does not count."""
    checks: Checks = Checks()
    """When the chips are checked, by running computations whose answers are known."""
    recovery: Recovery = Recovery()
    """How the system recovers from failures."""
    replication: ReplicationSpec | None = None
    """How devices form replicas and how batches are split. An edit never restarts the slice."""
