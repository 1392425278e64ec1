"""The TPURun resource."""

import math
from enum import Enum
from typing import Annotated, Any

from pydantic import ConfigDict, Field, WithJsonSchema

from tpusystem.api import admission
from tpusystem.api.common import (
    INT32_MAX,
    Conditioned,
    Count,
    Culprit,
    Metadata,
    Model,
    Positive,
    StackGroup,
    Timestamp,
)
from tpusystem.api.notifications import MOST_CHANNELS, ChannelName, Notifications
from tpusystem.api.outputs import HeldOutputs, SmallOutputs
from tpusystem.api.own_secrets import MOST_SECRETS, OwnSecrets, SecretName
from tpusystem.api.pipelines import MOST_PREDECESSORS, Predecessor
from tpusystem.api.resuming import Resumes, RunReference
from tpusystem.api.selectors import Selector
from tpusystem.api.serving import ServeSpec, Serving
from tpusystem.api.usage import AttemptRecord
from tpusystem.api.watching import Accounting, Checkpoint, Diagnosis, Finding, Progress, RunTime
from tpusystem.model.archive import DIGEST_PATTERN
from tpusystem.model.findings import FindingReason
from tpusystem.model.orders import IDLE_SECONDS, RECONNECT_SECONDS

KIND = "TPURun"
PLURAL = "tpuruns"

MOST_SWEPT_NAMES = 16

# It waits for requests, and gives each to all hosts.
_USUAL_IN_A_SERVER = (FindingReason.INPUT_BOUND, FindingReason.SAME_DATA)


class Start(str, Enum):
    FRESH = "Fresh"
    WARM = "Warm"
    PRIMED = "Primed"

    @property
    def opens_the_chips(self) -> bool:
        """Whether the program opens the chips itself, in which case the runtimes have to stop first."""
        return self is not Start.WARM


class RunPhase(str, Enum):
    QUEUED = "Queued"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


class Stdin(str, Enum):
    PIPE = "Pipe"
    TERMINAL = "Terminal"


class Variable(Model):
    name: str = Field(max_length=253, pattern=r"^[^=\x00]+$")
    """The variable's name."""
    value: str = Field(default="", max_length=100_000)
    """Its value, taken literally."""


class SessionSpec(Model):
    key_digest: str = Field(max_length=64, pattern=DIGEST_PATTERN)
    """The SHA-256 of a key that only the session's client has, so that no other client can send cells."""
    idle_seconds: Positive = IDLE_SECONDS
    """The session ends when no cell has run for this long."""
    reconnect_seconds: Positive = RECONNECT_SECONDS
    """The session ends, even during a cell, when its client has been disconnected for this long."""


class GitSource(Model):
    commit: str = Field(max_length=64, pattern="^[0-9a-f]{40,64}$")
    """The Git commit that was checked out."""
    dirty: bool = False
    """True when the tree had changes, or files that Git neither tracked nor ignored."""


class SweepSpec(Model):
    index: Count
    """The run's number in its sweep, from 0."""
    size: Positive | None = None
    """How many runs the sweep was submitted with."""
    values: dict[str, Annotated[str, Field(max_length=4096)]] = Field(max_length=MOST_SWEPT_NAMES)
    """This run's value for each swept name."""
    max_parallel: Positive | None = None
    """The most runs with the same `tpusystem.dev/sweep` label that may have a system at once."""


def _add_rules(schema: dict[str, Any]) -> None:
    fixed = (name for name in schema["properties"] if name not in ("cancel", "priority"))
    schema.update(admission.run_rules(fixed))


class RunSpec(Model):
    """The spec gives the command and how to run it. Only `cancel` and `priority` can be changed later."""

    model_config = ConfigDict(json_schema_extra=_add_rules)

    # The field is always stored, because clients of earlier releases read it from every run.
    system: str = Field(default="", max_length=253)
    """The TPUSystem to run on, in the same namespace. Set either this or `systemSelector`."""
    system_selector: Selector | None = None
    """Runs on any system in the namespace that has these labels, whichever can start the run first."""
    priority: Annotated[int, Field(ge=-INT32_MAX, le=INT32_MAX)] = 0
    """Runs with a higher priority start first. At equal priority, owners take turns, and each owner's oldest
    run starts first."""
    preemptible: bool = False
    """If true, a run with a higher priority may interrupt this one. It gets its grace period and is queued
    again, which counts against neither `maxRestarts` nor `maxInterruptions`."""
    min_slices: Positive | None = None
    """The fewest slices that the program can train on. The run starts when that many are available, and
    restarts on more when they return. By default it needs all of them."""
    resume_from: str | None = Field(default=None, min_length=1, max_length=253)
    """The name of a failed or cancelled run to continue. This run takes over its `TPUSYSTEM_RUN_NAME` and
    output folder, and so finds its checkpoints."""
    after: tuple[Annotated[str, Field(min_length=1, max_length=253)], ...] | None = Field(
        default=None, min_length=1, max_length=MOST_PREDECESSORS
    )
    """The names of runs that must succeed first. The outputs of each appear in
    `$TPUSYSTEM_INPUT_DIR/NAME`."""
    serve: ServeSpec | None = None
    """Creates a Service with the run's name, which sends requests to JAX process 0 while the program is
    ready."""
    command: tuple[Annotated[str, Field(max_length=100_000)], ...] = Field(
        min_length=1, max_length=1024, json_schema_extra=admission.COMMAND
    )
    """The program and its arguments, which are run without a shell. A reference to a `TPUSYSTEM_` variable,
    such as `$(TPUSYSTEM_OUTPUT_DIR)`, is replaced by its value."""
    env: tuple[Variable, ...] | None = Field(default=None, max_length=256, json_schema_extra=admission.ENV)
    """Environment variables. Anybody who can read the run can read them, so use `secrets` for tokens."""
    files: dict[str, str] | None = Field(default=None, max_length=1024, json_schema_extra=admission.FILES)
    """Text files to create on every worker, by relative path. They replace uploaded files of the same
    path."""
    archive: str | None = Field(default=None, max_length=64, pattern=DIGEST_PATTERN)
    """Identifies the folder that the client uploaded. The client sets it."""
    large_files: bool | None = None
    """True if the largest uploaded files are kept in storage. The client sets it."""
    working_dir: str | None = Field(default=None, min_length=1, max_length=4096)
    """The folder in which the command starts. The default is the folder with the run's files, or the image's
    working folder if it has none. A relative path starts from that default."""
    requirements: str | None = Field(default=None, min_length=1, max_length=4096)
    """The path of one of the run's files that lists packages to install: `uv.lock`, `pyproject.toml`,
    `pylock.toml`, a script with inline metadata, or a pip requirements file. Other runs do not see these
    packages."""
    uv_options: tuple[Annotated[str, Field(max_length=256)], ...] | None = Field(default=None, max_length=64)
    """Options of `uv sync` that choose among the project's packages, such as `--extra=tpu` or `--no-dev`."""
    setup: tuple[Annotated[str, Field(max_length=4096)], ...] | None = Field(
        default=None, min_length=1, max_length=64
    )
    """A command to run after `requirements` are installed and before the program. Later runs skip it if their
    files, variables and secrets are the same."""
    setup_inputs: tuple[Annotated[str, Field(min_length=1, max_length=4096)], ...] | None = Field(
        default=None, min_length=1, max_length=64
    )
    """Globs for all the files that `setup` reads. Changes to other files then do not make it run again."""
    secrets: tuple[SecretName, ...] | None = Field(default=None, max_length=MOST_SECRETS)
    """Keys of the system's shared Secret, which the program gets as environment variables."""
    own_secrets: OwnSecrets | None = None
    """Encrypted environment variables for this run alone. The client sets it for `--secret`."""
    download: tuple[Annotated[str, Field(max_length=4096)], ...] | None = Field(default=None, max_length=64)
    """Paths that the client will download when the run ends. The pods keep them until then, as they keep the
    run's outputs."""
    stdin: Stdin | None = None
    """Connects the standard input of JAX process 0 to a client, and waits for that client. A run with `Pipe`
    is never restarted."""
    post_mortem: bool | None = None
    """If true, a Python process with an uncaught exception waits for `kubectl tpu debug`."""
    start: Start = Start.FRESH
    """How the program starts. `Fresh` starts a new process. `Primed` uses a new interpreter that has already
    imported the last Primed run's packages. `Warm` runs inside the JAX process that passed the checks. The
    last two need a Python file or module."""
    max_restarts: Count = 0
    """The most times that the run is restarted after the program itself fails. Restarts end early if an
    attempt repeats the last failure without progress."""
    restart_on_exit_codes: tuple[Annotated[int, Field(ge=1, le=255)], ...] | None = Field(
        default=None, max_length=255
    )
    """Limits `maxRestarts` to failures with these exit codes. A signal counts as 128 plus its number."""
    max_interruptions: Count = 10
    """The most times that the run is restarted after an infrastructure failure, such as a lost node or a TPU
    fault."""
    timeout_seconds: Positive | None = None
    """The run fails if it has not finished this long after its first start."""
    queue_timeout_seconds: Positive | None = None
    """The run fails if it has not started this long after it was queued."""
    stall_timeout_seconds: Positive | None = None
    """An attempt fails, with its stacks saved, when no worker prints anything for this long."""
    hang_timeout_seconds: Positive | None = None
    """Ends an attempt, and restarts the run, when no worker has run or compiled a JAX computation for this
    long. Without it, a hang is only reported."""
    ignore_findings: tuple[FindingReason, ...] | None = Field(default=None, max_length=32)
    """Kinds of findings (training mistakes that are detected automatically) to turn off, such as
    `ReplicasDiffer` in a program that does local SGD."""
    fail_on_findings: tuple[FindingReason, ...] | None = Field(default=None, max_length=32)
    """The run fails, and is not started again, as soon as it has one of these findings."""
    grace_period_seconds: Count | None = None
    """The time between SIGTERM and SIGKILL when the run is stopped. The default is 30. It is 5 after the
    program itself has failed, and 0 for a JAX program that cannot notice SIGTERM."""
    ttl_seconds_after_finished: Count | None = None
    """Deletes the run this long after it ends. Leave it out under GitOps, which would create the run
    again."""
    notify: tuple[ChannelName, ...] | None = Field(default=None, max_length=MOST_CHANNELS)
    """The notification channels to tell when the run ends, hangs or gets a finding. By default, the
    namespace's default channels are told."""
    owner: str | None = Field(default=None, min_length=1, max_length=1024)
    """Who submitted the run. The chart's admission policy requires it to be that person's Kubernetes user
    name."""
    source: GitSource | None = None
    """The Git checkout that the code came from. The client sets it, and nothing verifies it."""
    sweep: SweepSpec | None = None
    """The run's place in a sweep. The client sets it."""
    session: SessionSpec | None = None
    """Makes the run an interactive session, such as a notebook's. The client sets it."""
    cancel: bool = False
    """Set this to true to stop the run."""

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (*(self.secrets or ()), *(self.own_secrets.names if self.own_secrets else ()))

    @property
    def ignored_findings(self) -> tuple[FindingReason, ...]:
        """A session has none, as its user sees each result. What the run is to fail on is never ignored."""
        ignored = [*(FindingReason if self.session else self.ignore_findings or ())]
        ignored += [one for one in _USUAL_IN_A_SERVER if self.serve and one not in ignored]
        return tuple(one for one in ignored if one not in (self.fail_on_findings or ()))

    def can_open_secrets_on(self, system: str) -> bool:
        return self.own_secrets is None or system in self.own_secrets.systems


class RunFailure(Model):
    reason: str
    """The kind of failure."""
    message: str
    """What happened, for people."""
    attempt: int
    """The attempt that it ended."""
    slice: int | None = None
    """The slice of the worker whose own error it was."""
    worker: int | None = None
    """That worker's id. Absent when the evidence singles out none."""
    node: str | None = None
    """Its node."""
    pod: str | None = None
    """Its pod."""
    exit_code: int | None = None
    """Its exit code."""
    signal: str | None = None
    """The signal that ended it."""
    output: str | None = None
    """The end of one worker's output."""
    output_from: Culprit | None = None
    """That worker. If others gave up waiting for the one at fault, this and the exit code are theirs."""
    stacks: tuple[StackGroup, ...] | None = None
    """Where the workers were when the run hung or stalled, or where all of them failed."""
    launch: int | None = None
    """The launch at which it hung or diverged, counted from 1 in each attempt."""
    place: str | None = None
    """The line of the program at which it hung."""

    @property
    def culprits(self) -> tuple[Culprit, ...]:
        if self.worker is None:
            return ()
        return (Culprit(slice=self.slice or 0, worker=self.worker, node=self.node, pod=self.pod),)


class LogExcerpt(Model):
    attempt: int
    """The attempt that printed it."""
    worker: str
    """Such as `2`, or `1/2` with several slices."""
    pod: str
    """That worker's pod."""
    data: str
    """The start and the end of its output, compressed with zlib, in base64. `kubectl tpu logs` reads it."""


class RunStorage(Model):
    runs_folder: str
    """The system's `runsFolder`, as it was for the latest attempt."""
    slices: int
    """How many slices wrote there."""
    hosts: int
    """How many workers each had."""
    python: str
    """The interpreter in the reader's image."""
    reader: Annotated[
        dict[str, Any], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
    ]
    """The template of a pod that mounts the folder and takes no TPU, for `logs` and `cp`."""


class RunStatus(Conditioned):
    """What has become of the run."""

    phase: RunPhase | None = None
    """A summary of the conditions. A run is Queued between attempts, too."""
    reason: str | None = None
    """Why it is in this phase, in one word."""
    message: str | None = None
    """The same for people."""
    attempt: int = 0
    """The latest attempt, counted from 1."""
    restarts: int = 0
    """How much of `maxRestarts` is spent."""
    interruptions: int = 0
    """How much of `maxInterruptions` is spent."""
    system: str | None = None
    """The system that it got. Absent while a run with a selector waits for any."""
    system_uid: str | None = Field(default=None, alias="systemUID")
    """The UID of the system that the latest attempt ran on."""
    slices: int | None = None
    """How many slices the latest attempt had."""
    output_pod: str | None = None
    """The pod of JAX process 0 in the latest attempt."""
    output_worker: str | None = None
    """Its worker, such as `2`, or `1/2` with several slices."""
    queued_time: Timestamp | None = None
    """When the operator first saw the run. It orders runs that were created within one second."""
    start_time: Timestamp | None = None
    """When the first attempt began."""
    completion_time: Timestamp | None = None
    """When the run ended."""
    exit_code: int | None = None
    """0 after success, or else the exit code of the worker at fault; 128 plus the number for a signal."""
    failure: RunFailure | None = None
    """Why the latest attempt to fail did so."""
    first_failure: RunFailure | None = None
    """The failure that the later ones may stem from: the first since the run last saved anything."""
    failure_signature: str | None = None
    """A hash of how and where the latest attempt failed. An attempt that only repeats it is the last."""
    warning: str | None = None
    """What its user should know although it stopped nothing, such as a thread that died. One a line."""
    progress: Progress | None = None
    """How far the latest attempt has come. Written at most twice a minute, and when the attempt ends."""
    diagnosis: Diagnosis | None = None
    """Present while something holds the run up. It stops nothing."""
    findings: tuple[Finding, ...] | None = None
    """What is wrong or wasteful although the run moves. They stop nothing, and stay when it ends."""
    time: RunTime | None = None
    """Where the run's time has gone, in seconds, over all attempts."""
    checkpoint: Checkpoint | None = None
    """The last that was completed. Absent if none has been seen."""
    resumes: Resumes | None = None
    """What it has taken over from the run that `resumeFrom` names."""
    resumed_by: RunReference | None = None
    """The run that has taken over its name and its output folder."""
    after: tuple[Predecessor, ...] | None = None
    """The runs that `spec.after` names, as far as they have been found."""
    serving: Serving | None = None
    """Its Service, once that has been made."""
    notifications: Notifications | None = None
    """Who hears of it."""
    import_seconds: int | None = None
    """How long process 0 took to import installed packages, if 3 s or more. `start: Primed` saves that."""
    accounting: Accounting | None = None
    """What the operator works `time` out from."""
    paused: tuple[Culprit, ...] | None = None
    """The workers that wait in a debugger, up to 32."""
    storage: RunStorage | None = None
    """Where its logs and results outlive the pods. Absent when they do not."""
    output_path: str | None = None
    """Its `TPUSYSTEM_OUTPUT_DIR` on the workers."""
    held_outputs: HeldOutputs | None = None
    """What it has written that is only on its pods' disks, and stays there until it is fetched."""
    small_outputs: tuple[SmallOutputs, ...] | None = None
    """Without storage, outputs of up to 32 KiB when compressed are kept here, so that they hold no pods."""
    output_workers: str | None = None
    """The workers on whose disks it left outputs, fetched or not, such as `0-3`."""
    lost_outputs: str | None = None
    """Says which of its outputs have gone with their pods before anybody fetched them."""
    retained: str | None = None
    """Says why it is still here although `ttlSecondsAfterFinished` has passed."""
    ranks_with_files: str | None = None
    """A hexadecimal mask of the workers that would lose files with their pods, so that a restart can warn."""
    excerpts: tuple[LogExcerpt, ...] | None = None
    """Of process 0 in the first and the latest attempt, and of the latest culprit."""
    history: tuple[AttemptRecord, ...] | None = None
    """Where and when each of the latest 50 attempts ran."""
    reported: dict[str, str] | None = None
    """The latest numbers that the program gave to `tpusystem.report`. They are text, as one may be `nan`."""

    @property
    def finished(self) -> bool:
        return self.phase in (RunPhase.SUCCEEDED, RunPhase.FAILED, RunPhase.CANCELLED)


class TPURun(Model):
    """A command that is executed on every worker of a TPUSystem."""

    metadata: Metadata
    spec: RunSpec
    status: RunStatus = RunStatus()

    @property
    def reference(self) -> RunReference:
        return RunReference(name=self.metadata.name, uid=self.metadata.uid)

    @property
    def origin(self) -> RunReference:
        """The run whose name it goes by: itself, or the first of those that it resumes."""
        return self.status.resumes.first if self.status.resumes else self.reference

    @property
    def system(self) -> str:
        """The system that the run names, is on, or last ran on. It is empty if there is none yet."""
        history = self.status.history
        return self.spec.system or self.status.system or (history[-1].system if history else "")


def queue_order(metadata: Metadata, queued_time: float | None) -> tuple[float, float, int, str]:
    """Sorts runs oldest first. Creation times are in whole seconds, so ties need more."""
    # Until its status is first written, a run still has the version that it was created with.
    version = metadata.resource_version
    return metadata.creation_timestamp, queued_time or math.inf, len(version), version
