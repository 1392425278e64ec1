"""The options of `run`, in a group for each panel of its --help.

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
from tpusystem_cli.options.common import Output, Workers, duration
from tpusystem_cli.options.groups import Without, given_fields
from tpusystem_cli.options.system import SystemOptions, system_option

_LIMITS = "Restarts and limits"
_code = partial(typer.Option, rich_help_panel="The code")
_limit = partial(typer.Option, rich_help_panel=_LIMITS)
_time_limit = partial(duration, panel=_LIMITS)
_debugging = partial(typer.Option, rich_help_panel="Debugging and results")
_queue = partial(typer.Option, rich_help_panel="The queue")
_server = partial(typer.Option, rich_help_panel="Servers")
_sweep = partial(typer.Option, rich_help_panel="Sweeps")


@dataclass(frozen=True)
class CodeOptions:
    include: Annotated[
        list[str] | None,
        _code(metavar="PATH", help="Send this path or glob even if it is ignored. Repeatable."),
    ] = None
    no_files: Annotated[bool, _code("--no-files", help="Send nothing but what --include names.")] = False
    working_dir: Annotated[
        str | None, _code(metavar="PATH", help="Where the command starts on the workers.")
    ] = None
    exclude: Annotated[
        list[str] | None, _code(metavar="GLOB", help="Leave out what matches, as in .gitignore. Repeatable.")
    ] = None
    requirements: Annotated[
        str | None,
        _code(
            "--requirements",
            "-r",
            metavar="FILE",
            help="Install these first: uv.lock, pyproject.toml, pylock.toml, a script or requirements.txt.",
        ),
    ] = None
    extra: Annotated[list[str] | None, _code(metavar="NAME", help="An extra of the project. Repeatable.")] = (
        None
    )
    group: Annotated[
        list[str] | None, _code(metavar="NAME", help="A dependency group of it. Repeatable.")
    ] = None
    package: Annotated[str | None, _code(metavar="NAME", help="The workspace member to install.")] = None
    setup: Annotated[
        str | None, _code(metavar="COMMAND", help="Run this first, unless its result can be reused.")
    ] = None
    secrets: Annotated[
        list[str] | None,
        _code(
            "--secret",
            metavar="KEY",
            help="A hidden variable: yours, for this run alone, or else the system's shared one. Repeatable.",
        ),
    ] = None
    setup_inputs: Annotated[
        list[str] | None,
        _code(
            "--setup-input",
            metavar="GLOB",
            help="--setup reads only these files, so other edits do not make it run again. Repeatable.",
        ),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        chosen = {"extra": self.extra, "group": self.group, "package": self.package and [self.package]}
        return given_fields(self, RunSpec) | {
            "uv_options": [f"--{flag}={name}" for flag, names in chosen.items() for name in names or ()]
            or None,
            "requirements": self.requirements and os.path.relpath(self.requirements),
            "setup": None if self.setup is None else split_command(self.setup, "--setup"),
            "source": None if self.no_files else git_source_of("."),
        }

    def file_choice(self) -> FileChoice:
        return FileChoice.given(self.include or (), self.exclude or (), only_included=self.no_files)


@dataclass(frozen=True)
class LimitOptions:
    max_restarts: Annotated[int | None, _limit(help="Start again this often after failing.")] = None
    restart_on_exit_codes: Annotated[
        list[int] | None, _limit("--restart-on-exit-code", help="Restart only after this code. Repeatable.")
    ] = None
    max_interruptions: Annotated[
        int | None, _limit(help="Start again this often after the infrastructure fails.")
    ] = None
    timeout_seconds: Annotated[
        int | None, _time_limit("--timeout", "Fail this long after the first start.")
    ] = None
    stall_timeout_seconds: Annotated[
        int | None, _time_limit("--stall-timeout", "Fail when no worker prints for this long.")
    ] = None
    grace_period_seconds: Annotated[
        int | None, _time_limit("--grace-period", "The time between SIGTERM and SIGKILL.")
    ] = None
    ttl_seconds_after_finished: Annotated[
        int | None, _time_limit("--ttl", "Delete the run this long after it ends. By default, 7d.")
    ] = None
    hang_timeout_seconds: Annotated[
        int | None,
        _time_limit("--hang-timeout", "End an attempt when no worker launches or compiles for this long."),
    ] = None
    queue_timeout_seconds: Annotated[
        int | None, _time_limit("--queue-timeout", "Fail if it has not started after this long.")
    ] = None
    min_slices: Annotated[
        int | None, _limit(help="The program can resume on this few slices, while the rest are missing.")
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        return {"ttl_seconds_after_finished": DEFAULT_TTL_SECONDS} | given_fields(self, RunSpec)


@dataclass(frozen=True, kw_only=True)
class OwnSystemOptions:
    rm: Annotated[
        bool, system_option("--rm", help="Make a system for this run alone, from the options below.")
    ] = False
    system: Annotated[SystemOptions, Without("idle_shutdown_seconds", "release", "label")]
    discard_outputs: Annotated[
        bool | None,
        system_option("--discard", help="With --rm: let outputs that were not fetched go with the system."),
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
        bool, _debugging("--stdin", "-i", help="Give JAX process 0 your standard input, or your terminal.")
    ] = False
    post_mortem: Annotated[
        bool | None, _debugging("--pdb", help="At an uncaught exception, wait for `debug`.")
    ] = None
    download: Annotated[
        list[str] | None,
        _debugging(metavar="PATH", help="Fetch this into the current folder when the run ends. Repeatable."),
    ] = None
    ignore_findings: Annotated[
        list[FindingReason] | None,
        _debugging("--ignore-finding", metavar="REASON", help="Do not look for this finding. Repeatable."),
    ] = None
    fail_on_findings: Annotated[
        list[FindingReason] | None,
        _debugging(
            "--fail-on-finding", metavar="REASON", help="Fail at a finding such as NotFinite. Repeatable."
        ),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        return given_fields(self, RunSpec) | {"stdin": stdin_kind() if self.stdin else None}


@dataclass(frozen=True)
class QueueOptions:
    on: Annotated[
        str | None,
        _queue(metavar="LABELS", help="In place of NAME: any system with these labels, such as team=a."),
    ] = None
    after: Annotated[
        list[str] | None,
        _queue(
            metavar="RUN", help="Start once this run or sweep has succeeded, with its outputs. Repeatable."
        ),
    ] = None
    notify: Annotated[
        list[str] | None,
        _queue(
            metavar="CHANNEL",
            help="Tell this channel, and not the namespace's default, or `none`. Repeatable.",
        ),
    ] = None
    priority: Annotated[int | None, _queue(help="Higher goes first. By default, 0.")] = None
    preemptible: Annotated[
        bool | None,
        _queue("--preemptible", help="A higher priority may interrupt it. It starts again later."),
    ] = None
    label: Annotated[
        list[str] | None,
        _queue(metavar="KEY=VALUE", help="A label of the run, for -l and `usage`. Repeatable."),
    ] = None

    def spec_fields(self) -> dict[str, Any]:
        return given_fields(self, RunSpec) | ({"notify": []} if "none" in (self.notify or ()) else {})


@dataclass(frozen=True)
class ServerOptions:
    serve: Annotated[
        int | None,
        _server(metavar="PORT", help="Give the run a Service, which leads to this port of process 0."),
    ] = None
    readiness_path: Annotated[
        str | None,
        _server(metavar="PATH", help="It is ready once a GET of this path, such as /health, succeeds."),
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
            help="One run for each value, in place of {NAME}: lr=1e-3,3e-4 or seed=0..2. "
            "Several are crossed.",
        ),
    ] = None
    max_parallel: Annotated[int | None, _sweep(min=1, help="Use at most this many systems.")] = None
    sort: Annotated[
        str | None, _sweep(metavar="[-]NAME", help="Sort by a reported number; with -, highest first.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    warm: Annotated[
        bool, typer.Option("--warm", help="Run a Python file or module inside the verified runtime.")
    ] = False
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the run's name and return.")] = False
    workers: Workers = None
    env: Annotated[
        list[str] | None,
        typer.Option(
            "--env", "-e", metavar="NAME[=VALUE]", help="A variable; without a value, yours. Repeatable."
        ),
    ] = None
    run_name: Annotated[
        str | None, typer.Option("--name", help="The run's or the sweep's name. By default, one is made up.")
    ] = None
    output: Output = None
    primed: Annotated[
        bool,
        typer.Option(
            "--primed", help="Run a Python file or module with the last such run's packages already imported."
        ),
    ] = False
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start a new process, even if pyproject.toml says primed or warm.")
    ] = False
    no_defaults: Annotated[
        bool, typer.Option("--no-defaults", help="Leave out the flags in this folder's pyproject.toml.")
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
