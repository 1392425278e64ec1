"""The fields that a decision may change, so that the type checker catches a wrong name or value."""

from typing import TypedDict

from tpusystem.api import system_status as api
from tpusystem.api.common import Condition, Culprit
from tpusystem.api.deep_check import DeepCheck
from tpusystem.api.notifications import Notifications
from tpusystem.api.outputs import HeldOutputs, SmallOutputs, SystemOutputs
from tpusystem.api.pipelines import Predecessor
from tpusystem.api.resuming import Resumes, RunReference
from tpusystem.api.run import LogExcerpt, RunFailure, RunStorage
from tpusystem.api.serving import Serving
from tpusystem.api.suspect import UnfiledIncident
from tpusystem.api.usage import AttemptRecord, ChipTime
from tpusystem.api.watching import Accounting, Checkpoint, Diagnosis, Finding, Progress, RunTime, Survey
from tpusystem_operator.decisions.state.memory import Memory


class StatusChanges(TypedDict, total=False):
    observed_generation: int
    conditions: tuple[Condition, ...]
    phase: api.Phase
    hosts_ready: str | None
    epoch: int
    verified_epoch: int
    simulated: bool
    coordinator: str | None
    shape: api.ShapeStatus | None
    topology: api.TopologyStatus | None
    slices: tuple[api.Slice, ...] | None
    spares: tuple[api.Spare, ...] | None
    min_slices: int | None
    checks: tuple[api.CheckResult, ...] | None
    deep_check: DeepCheck | None
    suspects: tuple[str, ...] | None
    unfiled_incidents: tuple[UnfiledIncident, ...] | None
    replication: api.ReplicationStatus | None
    last_failure: api.Failure
    active_run: api.ActiveRun | None
    unwritten_results: tuple[api.UnwrittenResult, ...] | None
    held_outputs: SystemOutputs | None
    idle_since: float | None
    recent_owners: tuple[str, ...]
    chip_time: ChipTime
    initialize_token: str
    check_request: str | None
    stacks: api.Stacks | None
    survey: Survey | None
    pods: api.PodSet | None
    pod_serial: int
    launch: api.LaunchStatus | None
    stand_down: api.StandDown | None
    recovery: api.RecoveryStatus


class PodSetChanges(TypedDict, total=False):
    image: str
    agent: str
    agent_updates: bool | None
    agent_version: str | None
    claim: api.MountedClaim | None
    serial: int
    replaced: dict[str, int]
    verified: bool
    waiting_since: float | None
    unfilled_since: float | None
    refused: bool | None
    used: bool | None
    queue: str | None
    slices_formed_by: api.FormedBy | None
    pinned_by_node: bool | None


class RecoveryChanges(TypedDict, total=False):
    attempts: int
    since: float | None
    not_before: float | None
    avoided: tuple[api.Avoided, ...]
    coordinator_moves: int
    node_failures: tuple[api.NodeFailure, ...] | None


class RunChanges(TypedDict, total=False):
    attempt: int
    restarts: int
    interruptions: int
    system: str | None
    system_uid: str
    slices: int
    output_pod: str | None
    start_time: float
    completion_time: float | None
    exit_code: int | None
    failure: RunFailure | None
    warning: str | None
    import_seconds: int | None
    progress: Progress | None
    diagnosis: Diagnosis | None
    findings: tuple[Finding, ...] | None
    time: RunTime
    accounting: Accounting | None
    output_worker: str
    paused: tuple[Culprit, ...] | None
    storage: RunStorage | None
    ranks_with_files: str | None
    excerpts: tuple[LogExcerpt, ...] | None
    history: tuple[AttemptRecord, ...]
    reported: dict[str, str]
    first_failure: RunFailure | None
    failure_signature: str | None
    output_path: str
    held_outputs: HeldOutputs | None
    small_outputs: tuple[SmallOutputs, ...] | None
    lost_outputs: str
    retained: str
    checkpoint: Checkpoint | None
    resumes: Resumes
    resumed_by: RunReference
    after: tuple[Predecessor, ...]
    serving: Serving
    notifications: Notifications
    output_workers: str


class MemoryChanges(TypedDict, total=False):
    last_checked_at: float
    pods_refused_since: float | None
    pods_queued_at: float
    progress_since: float | None
    unready_since: float | None
    reported_at: float
    enough_since: float | None
    spares: dict[int, Memory]
    trouble_since: float | None
    check_round: int
    round_since: float | None
    checked_at: float | None
    check_request: str | None
    suspected_round: int
    stack_request: str
    stack_request_since: float
    survey: str
    surveyed_at: float
    left_since: float | None
    compared_samples: int | None
    compared_at: float
    agreed: frozenset[tuple[str, int, int]]
    not_finite_since: float
    differing_since: float


class SpareChanges(TypedDict, total=False):
    phase: api.SparePhase
    message: str
    node_pools: tuple[str, ...] | None
    dynamic: api.DynamicSlice | None
    deep_check: DeepCheck | None
    workers: tuple[api.Worker, ...] | None
    ready_since: float | None
    checked_at: float | None
    set_up_for: str | None
    setup_failure: str | None
    failure: str | None
    attempts: int
    not_before: float | None
    epoch: int
    verified_epoch: int
    launch: api.LaunchStatus | None
    coordinator: str | None
    waiting_since: float | None
    unfilled_since: float | None
    refused: bool | None
