"""`tpusystem init`."""

from functools import cache
from typing import Annotated

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import AfterChecks
from tpusystem.client.client import connect
from tpusystem.client.kube.parsing import parse
from tpusystem_cli import system_options, terminal
from tpusystem_cli.formats import emit
from tpusystem_cli.options import (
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
from tpusystem_cli.progress import progress
from tpusystem_cli.views.system import summary


def init(
    ctx: typer.Context,
    name: SystemName,
    accelerator: system_options.Accelerator = None,
    topology: system_options.Topology = None,
    chips_per_host: system_options.ChipsPerHost = None,
    slices: system_options.Slices = None,
    node_pools: system_options.NodePools = None,
    platform: system_options.PlatformChoice = None,
    image: system_options.Image = None,
    python: system_options.Python = None,
    compilation_cache: system_options.CompilationCache = None,
    template: system_options.Template = None,
    queue: system_options.Queue = None,
    idle_shutdown_seconds: Annotated[
        int | None,
        duration("--idle-shutdown", "Free the nodes after this long without a run.", system_options.PANEL),
    ] = None,
    release: Annotated[
        bool | None,
        typer.Option(
            "--release/--hold",
            help="Free the nodes once the checks have passed, or keep them (the default).",
            rich_help_panel=system_options.PANEL,
        ),
    ] = None,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    service_account: system_options.ServiceAccount = None,
    runs_folder: system_options.RunsFolder = None,
    spare_slices: system_options.SpareSlices = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="A label, for `run --on`. Repeatable.",
            rich_help_panel=system_options.PANEL,
        ),
    ] = None,
    preload: system_options.Preload = None,
    discard: Annotated[
        bool, typer.Option("--discard", help="If the pods are replaced, let unfetched outputs go with them.")
    ] = False,
) -> None:
    """Create a system or initialize it again, and wait until it has passed its checks."""
    connected = cache(lambda: connect(namespace, context=context, kubeconfig=kubeconfig))
    fields = system_options.system_fields(
        ctx.params, lambda: (connected().systems.find(name) or {}).get("spec", {}).get("template")
    )
    if release is not None:
        fields["after_checks"] = AfterChecks.RELEASE if release else AfterChecks.HOLD
    labels = label_pairs(label) | (system_options.system_labels(queue) or {})
    client = connected()
    resource = client.systems.request_initialize(name, fields, labels or None, discard)
    if fields.keys() & {"accelerator", "topology", "slices"}:
        system_options.advise(name, parse(TPUSystem, resource).spec)
    if wait:
        with progress(f"TPUSystem {name} carries on. To stop it: kubectl tpu shutdown {name}") as show:
            resource = client.systems.wait_until_ready(resource, timeout, show)
    if output:
        emit(resource, output)
    else:
        terminal.say(summary(parse(TPUSystem, resource)) if wait else f"TPUSystem {name} is initializing.")
