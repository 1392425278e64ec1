"""What the operator wants of one worker now.

An order is state, not an event: hearing it twice changes nothing. Running agents outlive operator
upgrades, so fields are only ever added, and each new one has a default.
"""

from dataclasses import dataclass, field
from typing import Any

from tpusystem.model.deep_checks import DeepCheckTerms
from tpusystem.model.reports import Report
from tpusystem.model.sealing import SealedSecrets

GRACE_SECONDS = 30
"""Between SIGTERM and SIGKILL, for a run that chooses none."""
EXIT_BARRIER_SECONDS = 24 * 3600
"""How long a program's processes that have finished wait for the rest, in place of JAX's five minutes."""
IDLE_SECONDS = 1800
RECONNECT_SECONDS = 300


@dataclass(frozen=True)
class Launch:
    """This worker's place in the world of one epoch."""

    rank: int
    world_size: int
    slice_id: int
    slices: int
    worker_id: int
    hosts: str
    """The addresses of this slice's workers by worker id, as `wire.pack_hosts` gives them."""
    coordinator: str
    devices_per_host: int
    initialize_seconds: int
    shutdown_seconds: int
    stand_in_chips: dict[str, Any] | None = None
    """With `platform: cpu`, the identity that this worker's CPU devices take."""
    compilation_cache: str | None = None
    generation: str = ""
    max_slices: int = 0
    """The system's, when none is missing."""
    preload: tuple[str, ...] = ()
    must_wrap: bool = False
    """The slice is made of whole cubes, and libtpu must be told that its mesh wraps around."""


@dataclass(frozen=True)
class SessionTerms:
    key_digest: str
    idle_seconds: int = IDLE_SECONDS
    reconnect_seconds: int = RECONNECT_SECONDS
    owner: str = ""


@dataclass(frozen=True)
class EarlierOutputs:
    """The output folder of the run that a program resumes."""

    name: str
    uid: str
    in_storage: bool
    ranks_with_files: str = "0"


@dataclass(frozen=True)
class Input:
    """The output folder of a run that a program comes after."""

    name: str
    run: str
    uid: str
    in_storage: bool
    workers: str = ""
    """Otherwise, those on whose disks it left outputs."""


@dataclass(frozen=True)
class Serve:
    port: int
    readiness_path: str | None = None


@dataclass(frozen=True)
class Program:
    """One attempt of a run."""

    name: str
    uid: str
    attempt: int
    command: tuple[str, ...]
    warm: bool = False
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    archive: str | None = None
    working_dir: str | None = None
    compilation_cache: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    """What `tpusystem.initialize()` reads."""
    grace_seconds: int = GRACE_SECONDS
    grace_was_chosen: bool = False
    """Then even a program that cannot notice SIGTERM gets all of it."""
    stall_seconds: int | None = None
    hang_seconds: int | None = None
    runs_folder: str | None = None
    output_rank: int = 0
    """The rank of JAX process 0."""
    ranks_with_files: str = "0"
    """A hexadecimal mask of the workers on whose own disks earlier attempts left files."""
    requirements: str | None = None
    setup: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    secrets_version: int = 0
    stdin: bool = False
    terminal: bool = False
    post_mortem: bool = False
    session: SessionTerms | None = None
    set_up_only: bool = False
    """For a spare: it is prepared, and never started."""
    primed: bool = False
    """It has an epoch of its own like a Fresh one, and an interpreter that was started ahead of time."""
    setup_inputs: tuple[str, ...] = ()
    owner: str = ""
    download: tuple[str, ...] = ()
    own_secrets: SealedSecrets | None = None
    released_outputs: tuple[str, ...] = ()
    """The runs in the agents' `held` whose outputs may now be pruned."""
    inherited_name: str | None = None
    earlier_outputs: EarlierOutputs | None = None
    """Both are for a run that resumes another."""
    first_imports: str = ""
    """For a spare: what a member has reported, to prime an interpreter with."""
    ignored_findings: tuple[str, ...] = ()
    uv_options: tuple[str, ...] = ()
    large_files: bool = False
    inputs: tuple[Input, ...] = ()
    serve: Serve | None = None
    leader_address: str = ""
    """Of JAX process 0."""
    process_index: int = 0
    """This worker's, as the checks found it."""

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (*self.secrets, *(self.own_secrets.names if self.own_secrets else ()))

    @property
    def starts_together(self) -> bool:
        """Preparing it can take one host minutes longer than its peers would wait in JAX."""
        is_slow = self.requirements or self.setup or self.large_files
        return bool(is_slow or self.secret_names or self.stdin or self.set_up_only)


@dataclass(frozen=True)
class Stop:
    grace_seconds: float
    """How long processes get to leave by themselves before they are killed."""
    with_stack: bool = False
    peer_is_dead: bool = False
    """Then no checkpoint can be saved, because that takes every host."""


@dataclass(frozen=True)
class Order:
    system: str
    boot: str
    epoch: int
    launch: Launch | None = None
    program: Program | None = None
    stop: Stop | None = None
    check_round: int = 0
    stack_request: str = ""
    survey: str = ""
    """Names a request for the whole record, as it is now."""
    with_usage: bool = False
    """The survey also asks what the worker is using."""
    all_prepared: bool = False
    """For a program that starts together."""
    update_to: str = ""
    """The SHA-256 of the operator's agent. It is sent between epochs, in an order that asks nothing else."""
    deep_check: DeepCheckTerms | None = None
    """An epoch has at most one."""

    def releases(self, report: Report) -> bool:
        return self.all_prepared and report.attempt is not None and report.attempt.awaits_peers

    def has_new_survey(self, report: Report) -> bool:
        return report.survey is not None and self.survey not in ("", report.survey)

    def is_news_to(self, report: Report) -> bool:
        if report.boot != self.boot or report.epoch > self.epoch:
            return False
        if self.update_to:
            return report.ended and self.update_to not in (report.agent, report.updating_to)
        if report.epoch < self.epoch or self.stack_request not in ("", report.stack_request):
            return True
        if self.has_new_survey(report):
            return True
        if report.stopping or report.ended:
            return False
        return (
            self.stop is not None
            or self.check_round > report.check_round
            or (self.program is not None and report.attempt is None)
            or (self.deep_check is not None and report.deep_check is None)
            or self.releases(report)
        )
