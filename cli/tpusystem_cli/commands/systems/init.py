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
        bool, typer.Option("--discard", help="If the pods are replaced, let unfetched outputs go with them.")
    ] = False,
) -> None:
    """Create a system or initialize it again, and wait until it has passed its checks."""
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
