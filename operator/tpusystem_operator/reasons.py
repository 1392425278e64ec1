"""The reasons in conditions, in runs' status and in events. Those for failures are `reports.Reason`."""

from dataclasses import dataclass
from enum import Enum

from tpusystem.model.reports import Reason


class SystemReason(Enum):
    INVALID_SPEC = "InvalidSpec"
    """No pod can be made from the spec, by our own checks or by the API server's dry run."""
    INVALID_REPLICATION = "InvalidReplication"
    """`spec.replication` does not suit the shape."""
    SCHEDULING = "Scheduling"
    """Pods are being created and placed."""
    UNSCHEDULABLE = "Unschedulable"
    """No pool or node is free for them."""
    WAITING_FOR_ADMISSION = "WaitingForAdmission"
    """Kueue, or another's scheduling gate, holds them back."""
    POD_REFUSED = "PodRefused"
    """Quota or policy keeps a pod from being created."""
    IMAGE_PULL_FAILED = "ImagePullFailed"
    """A node cannot pull an image."""
    CONTAINER_NOT_STARTING = "ContainerNotStarting"
    """A container cannot be set up, or keeps crashing."""
    WAITING_FOR_AGENTS = "WaitingForAgents"
    """All pods are placed, and some agents have not reported."""
    BACKING_OFF = "BackingOff"
    """The pause between two attempts at recovery."""
    STARTING = "Starting"
    """The runtimes are starting."""
    CHECKING = "Checking"
    """The runtimes are running the checks."""
    VERIFIED = "Verified"
    """Every host passed them."""
    STOPPING = "Stopping"
    """An epoch's processes are being stopped."""
    UPDATE_PENDING = "UpdatePending"
    """An edit waits for the end of a run, or for its dry run."""
    UPDATING = "Updating"
    """The workers are stopping for an edit."""
    SHUTTING_DOWN = "ShuttingDown"
    """Processes are stopping and pods are going."""
    SHUTDOWN = "Shutdown"
    """There are no pods, as `spec.state` asks."""
    IDLE = "Idle"
    """There are no pods until the next run."""
    RELEASED = "Released"
    """The slice was verified and then freed."""
    STRAGGLER = "Straggler"
    """A host ran a check far slower than the rest."""
    AGENTS_QUIET = "AgentsQuiet"
    """No agent can reach the operator."""

    # Each of these says only that its condition is in the usual state.
    CHECKS_PASSED = "ChecksPassed"
    NOT_INITIALIZED = "NotInitialized"
    NOT_STALLED = "NotStalled"
    NO_PODS = "NoPods"
    PLACED = "Placed"
    UP_TO_DATE = "UpToDate"


class RunReason(Enum):
    SYSTEM_NOT_FOUND = "SystemNotFound"
    """It waits for a system of that name to exist."""
    SYSTEM_NOT_READY = "SystemNotReady"
    """It waits for its system to come up, or for the system's agents."""
    SYSTEM_RELEASED = "SystemReleased"
    """Its system has `afterChecks: Release`."""
    BEHIND = "Behind"
    """Earlier runs come first."""
    STARTING = "Starting"
    """It is next, or its workers are still preparing it."""
    RUNNING = "Running"
    """An attempt is under way."""
    PAUSED = "Paused"
    """A worker waits in a debugger."""
    STOPPING = "Stopping"
    """A worker has failed, and the others are being stopped."""
    SUCCEEDED = "Succeeded"
    """Every worker exited 0."""
    SESSION_ENDED = "SessionEnded"
    """A session was closed, was idle for too long, or lost its client."""
    CANCELLED = "Cancelled"
    """Somebody cancelled it."""
    TIMED_OUT = "TimedOut"
    """It passed `timeoutSeconds`."""
    QUEUE_TIMED_OUT = "QueueTimedOut"
    """It had not started after `queueTimeoutSeconds`."""
    AGENT_TOO_OLD = "AgentTooOld"
    """It asks for something that its system's agents would ignore."""
    STALLED = "Stalled"
    """No worker printed anything for `stallTimeoutSeconds`."""
    INVALID_SPEC = "InvalidSpec"
    """It could never start."""
    SYSTEM_SHUT_DOWN = "SystemShutDown"
    """Its system was shut down under it."""
    SYSTEM_RESTARTED = "SystemRestarted"
    """Its system began a new epoch under it."""


class EventReason(Enum):
    """For what happens once. A change of a condition is announced under the condition's own reason."""

    POOL_CLAIMED = "PoolClaimed"
    """A slice has taken a pool."""
    CLAIM_EXPIRED = "ClaimExpired"
    """A pool did not fill, and was given up."""
    MOVING = "Moving"
    """A slice leaves a pool or a node that keeps failing."""
    REPLACING_PODS = "ReplacingPods"
    """Pods are made anew: a run broke their JAX, or the kubelet would be slow to restart their containers."""
    POD_RECLAIMED = "PodReclaimed"
    """A pod got back the labels or the owner that had been taken off it."""
    STATUS_RESTORED = "StatusRestored"
    """Status was older than the pods or the agents, and has caught up with them."""
    STATUS_REFUSED = "StatusRefused"
    """The API server does not take a resource's status."""
    INITIALIZING = "Initializing"
    """An epoch begins on pods that are not verified."""
    READY = "Ready"
    """The system passed the checks."""
    FAILED = "Failed"
    """Recovery gave up, or a run failed."""
    DEVICE_STATE_LOST = "DeviceStateLost"
    """A new `initializeToken` ends the runtimes."""
    CORES_IDLE = "CoresIdle"
    """The replicas leave cores unused."""
    STARTED = "Started"
    """An attempt of a run began."""
    RESTARTING = "Restarting"
    """A run failed by itself, and will start again."""
    INTERRUPTED = "Interrupted"
    """The infrastructure ended an attempt, and the run will start again."""
    VARIABLE_IGNORED = "VariableIgnored"
    """A Warm program set a variable that had been read already."""
    THREAD_DIED = "ThreadDied"
    """A thread of a run's program had an uncaught exception."""
    RECORDER_OFF = "RecorderOff"
    """A run goes without the flight recorder."""
    FILES_LOST = "FilesLost"
    """A run starts again without files that it had written."""
    NOT_STORED = "NotStored"
    """A run's results do not go to its system's `runsFolder`."""
    SLOW_HOST = "SlowHost"
    """The others wait for one host at every step."""
    DIAGNOSIS_WITHDRAWN = "DiagnosisWithdrawn"
    """What held a run up no longer does."""


AnyReason = Reason | SystemReason | RunReason | EventReason


@dataclass(frozen=True, slots=True)
class Remark:
    """A reason for programs, with a message for people."""

    reason: AnyReason
    message: str = ""


def stored_reason(word: str | None) -> AnyReason:
    """A failure's or a run's reason, read back from status. A later release may have written it."""
    return _STORED.get(word or "", EventReason.FAILED)


_STORED: dict[str, AnyReason] = {one.value: one for one in (*Reason, *RunReason, EventReason.SLOW_HOST)}
