"""The names of the cluster's systems and runs, for the shell to complete."""

import warnings

import typer

from tpusystem.client.errors import ClusterError
from tpusystem.model.errors import InvalidSpec


def system_names(ctx: typer.Context) -> list[str]:
    return _names(ctx, with_runs=False)


def run_and_system_names(ctx: typer.Context) -> list[str]:
    return _names(ctx, with_runs=True)


def _names(ctx: typer.Context, with_runs: bool) -> list[str]:
    from tpusystem.client.client import connect
    from tpusystem.client.kube.kinds import RUNS, SYSTEMS

    # A warning would land in the middle of the line that is being typed.
    warnings.simplefilter("ignore")
    given = {key: value for level in (ctx.find_root(), ctx) for key, value in level.params.items() if value}
    try:
        client = connect(
            given.get("namespace"), context=given.get("context"), kubeconfig=given.get("kubeconfig")
        )
        return [
            resource["metadata"]["name"]
            for kind in ((SYSTEMS, RUNS) if with_runs else (SYSTEMS,))
            for resource in client.server.items(kind.path(client.namespace), metadata_only=True)
        ]
    except (ClusterError, InvalidSpec):
        return []
