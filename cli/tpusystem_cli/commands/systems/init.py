"""`tpusystem init`."""

from functools import cache
from typing import Annotated

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.client.kube.parsing import parse
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.progress import progress
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, SystemName, Timeout, Wait
from tpusystem_cli.options.system import SystemOptions
from tpusystem_cli.views.advice import advise
from tpusystem_cli.views.system import summary


def init(
    name: SystemName,
    system: SystemOptions,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
    discard: Annotated[
        bool,
        typer.Option(
            "--discard", help="Replace the pods even if they hold outputs that nobody has downloaded."
        ),
    ] = False,
) -> None:
    """Create a system, and wait until it has passed its checks.

    If the system exists, this changes only the options that you give and initializes it again, which clears
    device memory. It also brings back a system that is shut down or has failed. Ctrl-C stops the waiting
    and leaves the system as it is.

    Examples:
        # Bring up one v5e slice of 16 chips.
        tpusystem init demo --accelerator v5e --topology 4x4
        # Change its image, and have it free its nodes after an hour without a run.
        tpusystem init demo --image REGISTRY/trainer:v2 --idle-shutdown 1h
    """
    connect = cache(cluster.connect)
    fields = system.spec_fields(lambda: (connect().systems.find(name) or {}).get("spec", {}).get("template"))
    labels, client = system.labels(), connect()
    resource = client.systems.request_initialize(name, fields, labels, discard)
    if fields.keys() & {"accelerator", "topology", "slices"}:
        advise(name, parse(TPUSystem, resource).spec)
    if wait:
        with progress(f"TPUSystem {name} carries on. To stop it: kubectl tpu shutdown {name}") as show:
            resource = client.systems.wait_until_ready(resource, timeout, show)
    if output:
        emit(resource, output)
    else:
        terminal.say(summary(parse(TPUSystem, resource)) if wait else f"TPUSystem {name} is initializing.")
