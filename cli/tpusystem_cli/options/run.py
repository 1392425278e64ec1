"""The options of `run`, in groups.

To add a flag, add a field to its group. If the field is named after one of `RunSpec`, its value goes into the
spec, and errors about that value name the flag. A value that must be converted first is converted in the
group's `spec_fields`.
"""

import os
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from tpusystem.api.run import RunSpec, Start
from tpusystem.api.system_spec import SystemSpec
from tpusystem.client.runs.command_string import split_command
from tpusystem.client.runs.submission import DEFAULT_TTL_SECONDS
from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.client.upload.source import git_source_of
from tpusystem.model.findings import FindingReason
from tpusystem_cli.console.streams import stdin_kind
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, Workers, duration, sent_path
from tpusystem_cli.options.groups import Without, given_fields
from tpusystem_cli.options.system import SystemOptions, system_option

_LIMITS = "Restarts and time limits"
_files = partial(typer.Option, rich_help_panel="Files to send")
_packages = partial(typer.Option, rich_help_panel="Packages and setup")
_variables = partial(typer.Option, rich_help_panel="Environment variables")
_start = partial(typer.Option, rich_help_panel="How the program starts")
_limit = partial(typer.Option, rich_help_panel=_LIMITS)
_time_limit = partial(duration, panel=_LIMITS)
_debugging = partial(typer.Option, rich_help_panel="Debugging and results")
_queue = partial(typer.Option, rich_help_panel="Queue and notifications")
_server = partial(typer.Option, rich_help_panel="Serving")
_sweep = partial(typer.Option, rich_help_panel="Sweeps")


@dataclass(frozen=True)
class CodeOptions:
    include: Annotated[
        list[str] | None,
        _files(metavar="PATH", help="Send this path or glob even if Git or .tpuignore ignores it."),
    ] = None
    no_files: Annotated[bool, _files("--no-files", help="Send only the files that --include names.")] = False
    working_dir: Annotated[
        str | None,
        _files(
            metavar="PATH",
            help="The folder in which the command starts on the workers. The default is their copy of "
            "the current folder.",
        ),
    ] = None
    exclude: Annotated[
        list[str] | None,
        _files(metavar="GLOB", help="Do not send files that match this pattern, written as in .gitignore."),
    ] = None
    requirements: Annotated[
        str | None,
        _packages(
            "--requirements",
            "-r",
            metavar="FILE",
            help="Install the packages of this file first: uv.lock, pyproject.toml, pylock.toml, "
            "requirements.txt or a script with inline metadata.",
        ),
    ] = None
    extra: Annotated[
        list[str] | None, _packages(metavar="NAME", help="Also install this extra of your project.")
    ] = None
    group: Annotated[
        list[str] | None,
        _packages(metavar="NAME", help="Also install this dependency group of your project."),
    ] = None
    package: Annotated[
        str | None, _packages(metavar="NAME", help="Install this member of your uv workspace.")
    ] = None
    setup: Annotated[
        str | None,
        _packages(
            metavar="COMMAND",
            help="Run this command on each worker first. Its result is reused while the files, "
            "variables and secrets stay the same.",
        ),
    ] = None
    secrets: Annotated[
        list[str] | None,
        _variables(
            "--secret",
            metavar="KEY",
            help="Pass a secret variable. The value comes from your environment, or else from the "
            "system's shared secrets.",
        ),
    ] = None
    setup_inputs: Annotated[
        list[str] | None,
        _packages(
            "--setup-input",
            metavar="GLOB",
            help="Name the files that --setup reads, so that editing other files does not make it run again.",
        ),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        chosen = {"extra": self.extra, "group": self.group, "package": self.package and [self.package]}
        return given_fields(self, RunSpec) | {
            "uv_options": [f"--{flag}={name}" for flag, names in chosen.items() for name in names or ()]
            or None,
            "requirements": self.requirements and sent_path(self.requirements),
            "setup": None if self.setup is None else split_command(self.setup, "--setup"),
            "source": None if self.no_files else git_source_of("."),
        }

    def file_choice(self) -> FileChoice:
        return FileChoice.given(self.include or (), self.exclude or (), only_included=self.no_files)


@dataclass(frozen=True)
class LimitOptions:
    max_restarts: Annotated[
        int | None,
        _limit(metavar="N", help="Restart the program up to N times after it fails. The default is 0."),
    ] = None
    restart_on_exit_codes: Annotated[
        list[int] | None,
        _limit(
            "--restart-on-exit-code", metavar="CODE", help="Restart only if the program exits with this code."
        ),
    ] = None
    max_interruptions: Annotated[
        int | None,
        _limit(
            metavar="N",
            help="Restart the program up to N times after the infrastructure interrupts it, as when a "
            "node is lost. The default is 10.",
        ),
    ] = None
    timeout_seconds: Annotated[
        int | None,
        _time_limit("--timeout", "Fail the run if it has not ended this long after it first started."),
    ] = None
    stall_timeout_seconds: Annotated[
        int | None,
        _time_limit("--stall-timeout", "End the attempt if no worker prints anything for this long."),
    ] = None
    grace_period_seconds: Annotated[
        int | None,
        _time_limit(
            "--grace-period",
            "Give the program this long between SIGTERM and SIGKILL. The default is usually 30s.",
        ),
    ] = None
    ttl_seconds_after_finished: Annotated[
        int | None, _time_limit("--ttl", "Delete the run this long after it ends. The default is 7d.")
    ] = None
    hang_timeout_seconds: Annotated[
        int | None,
        _time_limit(
            "--hang-timeout",
            "End the attempt if no worker starts or compiles a JAX computation for this long. "
            "Without this option, a hang is reported and the run is left running.",
        ),
    ] = None
    queue_timeout_seconds: Annotated[
        int | None, _time_limit("--queue-timeout", "Fail the run if it has not started after this long.")
    ] = None
    min_slices: Annotated[
        int | None,
        _limit(metavar="N", help="Let the program run on as few as N slices while the others are missing."),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        return {"ttl_seconds_after_finished": DEFAULT_TTL_SECONDS} | given_fields(self, RunSpec)


@dataclass(frozen=True, kw_only=True)
class OwnSystemOptions:
    rm: Annotated[
        bool,
        system_option(
            "--rm",
            help="Create a system for this run from the options below, and delete it when the run ends.",
        ),
    ] = False
    system: Annotated[SystemOptions, Without("idle_shutdown_seconds", "release", "label")]
    discard_outputs: Annotated[
        bool | None,
        system_option(
            "--discard",
            help="With --rm, delete the system even if it holds outputs that nobody has downloaded.",
        ),
    ] = None

    def system_fields(self) -> dict[str, Any]:
        fields = self.system.spec_fields() | given_fields(self, SystemSpec)
        if self.rm and self.system.accelerator is None:
            raise typer.BadParameter("--rm makes a system, so it needs --accelerator.")
        if not self.rm and (fields or self.system.queue):
            raise typer.BadParameter("Options that describe a system need --rm. To change one, use init.")
        return fields


@dataclass(frozen=True)
class DebuggingOptions:
    stdin: Annotated[
        bool, _debugging("--stdin", "-i", help="Connect your standard input or terminal to JAX process 0.")
    ] = False
    post_mortem: Annotated[
        bool | None,
        _debugging("--pdb", help="Pause at an uncaught exception, so that you can attach with `debug`."),
    ] = None
    download: Annotated[
        list[str] | None,
        _debugging(
            metavar="PATH", help="Download this file or folder into the current folder when the run ends."
        ),
    ] = None
    ignore_findings: Annotated[
        list[FindingReason] | None,
        _debugging(
            "--ignore-finding",
            metavar="REASON",
            help="Turn off the check for this finding, such as ReplicasDiffer. A finding is a problem "
            "that tpusystem notices in a running program.",
        ),
    ] = None
    fail_on_findings: Annotated[
        list[FindingReason] | None,
        _debugging(
            "--fail-on-finding",
            metavar="REASON",
            help="Fail the run as soon as it has this finding, such as NotFinite.",
        ),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        return given_fields(self, RunSpec) | {"stdin": stdin_kind() if self.stdin else None}


@dataclass(frozen=True)
class QueueOptions:
    on: Annotated[
        str | None,
        _queue(
            metavar="LABELS",
            help="Run on the first free system that has these labels, such as team=a. Leave out NAME.",
        ),
    ] = None
    after: Annotated[
        list[str] | None,
        _queue(
            metavar="RUN",
            help="Start only after this run or sweep has succeeded. Its outputs are in $TPUSYSTEM_INPUT_DIR.",
        ),
    ] = None
    notify: Annotated[
        list[str] | None,
        _queue(
            metavar="CHANNEL",
            help="Send notifications to this channel instead of the namespace's default ones. `none` "
            "turns them off.",
        ),
    ] = None
    priority: Annotated[
        int | None,
        _queue(metavar="N", help="The run's priority in the queue. Higher goes first, and the default is 0."),
    ] = None
    preemptible: Annotated[
        bool | None,
        _queue(
            "--preemptible",
            help="Let a run with a higher priority interrupt this one, which then waits to start again.",
        ),
    ] = None
    label: Annotated[
        list[str] | None,
        _queue(metavar="KEY=VALUE", help="Add a label to the run, for use with -l and `usage --by`."),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        return given_fields(self, RunSpec) | ({"notify": []} if "none" in (self.notify or ()) else {})


@dataclass(frozen=True)
class ServerOptions:
    serve: Annotated[
        int | None,
        _server(
            metavar="PORT",
            help="Create a Service with the run's name that leads to this port of JAX process 0.",
        ),
    ] = None
    readiness_path: Annotated[
        str | None,
        _server(
            metavar="PATH",
            help="With --serve, send traffic only once a GET of this path succeeds, such as /health.",
        ),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        if self.serve is None and self.readiness_path is not None:
            raise typer.BadParameter("--readiness-path needs --serve.")
        return (
            {}
            if self.serve is None
            else {"serve": {"port": self.serve, "readiness_path": self.readiness_path}}
        )


@dataclass(frozen=True)
class SweepOptions:
    """The client makes each run's spec from these, so none of them goes into the spec as it is."""

    sweep: Annotated[
        list[str] | None,
        _sweep(
            metavar="NAME=VALUES",
            help="Submit one run for each value, such as lr=1e-3,3e-4 or seed=0..2. The value replaces"
            " {NAME} in the command. Several sweeps give every combination.",
        ),
    ] = None
    max_parallel: Annotated[
        int | None, _sweep(min=1, metavar="N", help="Run at most N of the sweep's runs at once.")
    ] = None
    sort: Annotated[
        str | None,
        _sweep(
            metavar="METRIC",
            help="Sort the results by a number that the runs report, lowest first. Write "
            "`--sort=-METRIC` for highest first.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    warm: Annotated[
        bool,
        _start(
            "--warm",
            help="Run a Python file or module inside the JAX process that ran the system's checks.",
        ),
    ] = False
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the run's name and return without waiting.")
    ] = False
    workers: Workers = None
    env: Annotated[
        list[str] | None,
        _variables(
            "--env",
            "-e",
            metavar="NAME[=VALUE]",
            help="Set an environment variable. Without a value, it is copied from your environment. "
            "Use --secret for tokens.",
        ),
    ] = None
    run_name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The name of the run or sweep. By default one is generated."
        ),
    ] = None
    output: Output = None
    primed: Annotated[
        bool,
        _start(
            "--primed",
            help="Run a Python file or module in a new process that has already imported the packages "
            "of the last --primed run.",
        ),
    ] = False
    fresh: Annotated[
        bool,
        _start(
            "--fresh",
            help="Start an ordinary new process (the default), even if pyproject.toml asks for primed "
            "or warm.",
        ),
    ] = False
    no_defaults: Annotated[
        bool,
        typer.Option(
            "--no-defaults",
            help="Ignore the options under `[tool.tpusystem.run]` in this folder's pyproject.toml.",
        ),
    ] = False
    code: CodeOptions
    limits: LimitOptions
    own_system: OwnSystemOptions
    cluster: ClusterOptions
    debugging: DebuggingOptions
    queue: QueueOptions
    server: ServerOptions
    sweeps: SweepOptions

    def spec_fields(self) -> dict[str, Any]:
        fields = given_fields(self, RunSpec) | {
            "env": list({one["name"]: one for one in map(_variable, self.env or ())}.values()) or None,
            "start": Start.WARM if self.warm else Start.PRIMED if self.primed else None,
        }
        for group in (self.code, self.limits, self.debugging, self.queue, self.server):
            fields |= group.spec_fields()
        return fields

    def check_combination(self, system_name: str | None) -> None:
        rm, stdin, sweeps = self.own_system.rm, self.debugging.stdin, self.sweeps
        if self.queue.on is not None and (system_name or rm):
            raise typer.BadParameter(
                "--on chooses the system, so it goes with neither a system's name nor --rm."
            )
        if sweeps.sweep and (rm or stdin):
            raise typer.BadParameter("--sweep makes many runs, and --rm and -i are for one.")
        if not sweeps.sweep and (sweeps.max_parallel or sweeps.sort):
            raise typer.BadParameter("--max-parallel and --sort need --sweep.")
        if self.detach and (stdin or self.debugging.download):
            raise typer.BadParameter("-i and --download stay with the run, so they cannot go with --detach.")
        if self.warm + self.primed + self.fresh > 1:
            raise typer.BadParameter("A run starts in one way. Choose --warm, --primed or --fresh.")


def _variable(text: str) -> dict[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise typer.BadParameter(f"{name} is not set here. Write --env {name}=VALUE.")
    return {"name": name, "value": value if has_value else os.environ[name]}
