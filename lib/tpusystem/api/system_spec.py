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
    """How long the workers get to arrive once all are placed, and again to join and pass the checks."""
    shutdown_seconds: Count = 60
    """How long an orderly shutdown may take before the runtimes are killed."""


class Checks(Model):
    interval_seconds: Count = 600
    """How often an idle system is checked again. 0: never."""
    deep_interval_seconds: Positive | None = None
    """How often an idle system, and each spare, gets a deep check. Unset: only when you ask for one."""
    deep_seconds: Annotated[int, Field(ge=1, le=deep_check.LONGEST_SECONDS)] | None = None
    """How long every chip runs training steps in a deep check. Unset: 60."""


class Recovery(Model):
    max_attempts: Positive = 5
    """After this many failures in a row the system goes Failed and lets go of its nodes."""
    grow_after_seconds: Count = 120
    """How long a slice must have been back before a run with `minSlices` starts again to use it. It doubles
    each time that the run has done so in the last two hours."""


class LocalCheckpoints(Model):
    size: str = Field(max_length=16, pattern=r"^[1-9][0-9]*(\.[0-9]+)?[MGT]i?$")
    """The most that it holds on each host, such as `16Gi`. What it holds counts against the pod's memory."""
    path: str = Field(
        default=LOCAL_CHECKPOINTS, max_length=1024, pattern=r"^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$"
    )
    """Where it is mounted, which `TPUSYSTEM_LOCAL_CHECKPOINT_DIR` also says."""


class ReplicationSpec(Model):
    model_config = ConfigDict(use_enum_values=True)

    cores_per_replica: CoresPerReplica | None = None
    """How many JAX devices form one replica."""
    computation_shape: tuple[Positive, ...] | None = Field(default=None, min_length=AXES, max_length=AXES)
    """A replica's block as `[x, y, z, core]`, instead of `coresPerReplica`."""
    replicas: Positive | None = None
    """The number of replicas that you expect. 1 with no block means that a single core is used."""
    input_mode: InputMode = Field(default=InputMode.PER_HOST, validate_default=True)
    """Who calls the input function, and how often."""
    train_batch_size: Positive | None = None
    """The global batch for training."""
    eval_batch_size: Positive | None = None
    """The global batch for evaluation."""
    predict_batch_size: Positive | None = None
    """The global batch for prediction."""
    eval_on_tpu: bool = Field(default=True, alias="evalOnTPU")
    """False: evaluation runs on the CPU."""
    input_partition_dims: tuple[Positive, ...] | None = Field(default=None, max_length=16)
    """How each input is split over a replica's cores. The entries multiply to their number."""
    allow_multi_host_eval: bool = False
    """Allows evaluation and prediction on several hosts without Broadcast."""


class SystemSpec(Model):
    """The slice that you want."""

    model_config = ConfigDict(json_schema_extra=admission.SYSTEM)

    accelerator: str = Field(max_length=64, json_schema_extra=admission.ACCELERATOR)
    """v4, v5e, v5p, v6e or tpu7x; GKE's label value or machine type; or a size such as `v5litepod-16`,
    `tpu-v6e-16` or `tpu7x-4x4x4`."""
    topology: str | None = Field(default=None, max_length=32, json_schema_extra=admission.TOPOLOGY)
    """One slice's chips, such as `4x4` or `2x2x4`. It may be left out after a size, or for one host
    of a machine type."""
    chips_per_host: Annotated[int, Field(ge=1, le=8)] | None = None
    """Needed only where a shape has two forms: 2x4 is two hosts of 4 (the default) or one host of 8."""
    slices: int = Field(default=1, ge=1, le=MAX_HOSTS)
    """How many slices of this shape form the one JAX world."""
    spare_slices: int = Field(default=0, ge=0, le=MOST_SPARES)
    """How many more are held and checked, to take the place of one that is lost. An edit touches no other."""
    node_pools: tuple[Annotated[str, Field(max_length=63)], ...] | None = Field(default=None, max_length=1024)
    """Use only these node pools. An edit applies the next time that the system needs a pool."""
    platform: Platform = Platform.TPU
    """`cpu`: ordinary nodes and CPU devices stand in for the shape, on any cluster."""
    state: State = State.INITIALIZED
    """`Shutdown`: stop in order and remove the pods, but keep the resource."""
    after_checks: AfterChecks = AfterChecks.HOLD
    """`Release`: verify, publish the topology, then free the nodes for another workload."""
    idle_shutdown_seconds: Count | None = None
    """Frees the nodes after this long without a run, until the next one. The chart may set a default."""
    initialize_token: str = Field(default="", max_length=253)
    """Any new value initializes the system again on the same pods. Device memory is lost."""
    image: str | None = Field(default=None, min_length=1, max_length=1024)
    """Any image with Python 3.10 or later and JAX. The chart sets the default."""
    python: str = Field(default="python3", min_length=1, max_length=1024)
    """The interpreter in that image."""
    template: Annotated[dict[str, Any], WithJsonSchema(TEMPLATE_SCHEMA)] | None = None
    """A pod template, merged with ours by name. Our container is called `worker`."""
    compilation_cache: str | None = Field(default=None, min_length=1, max_length=1024)
    """A folder or `gs://` URL that all hosts share, for JAX's compilation cache. It is never cleared."""
    preload: tuple[Annotated[str, Field(max_length=253, pattern=_MODULE)], ...] | None = Field(
        default=None, max_length=64
    )
    """Modules of the image, such as `orbax.checkpoint`, to import ahead of every Warm or Primed run."""
    discard_outputs: bool | None = None
    """True: outputs that are only on the pods' disks may go with the pods, or to make room, unfetched."""
    runs_folder: str | None = Field(default=None, min_length=1, max_length=1024)
    """A folder on one of the template's volumes, where runs' logs and results outlive the pods."""
    local_checkpoints: LocalCheckpoints | None = None
    """A folder in each host's memory, which outlasts a run's attempts and is emptied for the next run."""
    notify: tuple[ChannelName, ...] | None = Field(default=None, max_length=MOST_CHANNELS)
    """The channels that hear when it fails or holds idle chips. Unset, the namespace's default ones."""
    timeouts: Timeouts = Timeouts()
    """Deadlines. None of them runs while the system waits for nodes."""
    checks: Checks = Checks()
    """The known-answer checks."""
    recovery: Recovery = Recovery()
    """What happens after a failure."""
    replication: ReplicationSpec | None = None
    """How devices form replicas and how batches are split. An edit never restarts the slice."""
