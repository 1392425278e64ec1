"""`tpusystem init`."""

from functools import cache
from typing import Annotated

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import AfterChecks
from tpusystem.client.client import connect
from tpusystem.client.kube.parsing import parse
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options import system
from tpusystem_cli.options.common import (
    Context,
    Kubeconfig,
    Namespace,
    Output,
    SystemName,
    Timeout,
    Wait,
    duration,
    label_pairs,
)
from tpusystem_cli.views.system import summary


def init(
    ctx: typer.Context,
    name: SystemName,
    accelerator: system.Accelerator = None,
    topology: system.Topology = None,
    chips_per_host: system.ChipsPerHost = None,
    slices: system.Slices = None,
    node_pools: system.NodePools = None,
    platform: system.PlatformChoice = None,
    image: system.Image = None,
    python: system.Python = None,
    compilation_cache: system.CompilationCache = None,
    template: system.Template = None,
    queue: system.Queue = None,
    idle_shutdown_seconds: Annotated[
        int | None,
        duration("--idle-shutdown", "Free the nodes after this long without a run.", system.PANEL),
    ] = None,
    release: Annotated[
        bool | None,
        typer.Option(
            "--release/--hold",
            help="Free the nodes once the checks have passed, or keep them (the default).",
            rich_help_panel=system.PANEL,
        ),
    ] = None,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    service_account: system.ServiceAccount = None,
    runs_folder: system.RunsFolder = None,
    spare_slices: system.SpareSlices = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="A label, for `run --on`. Repeatable.",
            rich_help_panel=system.PANEL,
        ),
    ] = None,
    preload: system.Preload = None,
    discard: Annotated[
        bool, typer.Option("--discard", help="If the pods are replaced, let unfetched outputs go with them.")
    ] = False,
) -> None:
    """Create a system or initialize it again, and wait until it has passed its checks."""
    connected = cache(lambda: connect(namespace, context=context, kubeconfig=kubeconfig))
    fields = system.system_fields(
        ctx.params, lambda: (connected().systems.find(name) or {}).get("spec", {}).get("template")
    )
    if release is not None:
        fields["after_checks"] = AfterChecks.RELEASE if release else AfterChecks.HOLD
    labels = label_pairs(label) | (system.system_labels(queue) or {})
    client = connected()
    resource = client.systems.request_initialize(name, fields, labels or None, discard)
    if fields.keys() & {"accelerator", "topology", "slices"}:
        system.advise(name, parse(TPUSystem, resource).spec)
    if wait:
        with progress(f"TPUSystem {name} carries on. To stop it: kubectl tpu shutdown {name}") as show:
            resource = client.systems.wait_until_ready(resource, timeout, show)
    if output:
        emit(resource, output)
    else:
        terminal.say(summary(parse(TPUSystem, resource)) if wait else f"TPUSystem {name} is initializing.")
