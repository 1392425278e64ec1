"""Completes names from the cluster, and answers kubectl when it completes `kubectl tpu ...`."""

import os
import shlex
import sys

import typer

from tpusystem.client.errors import ClusterError
from tpusystem.model.errors import InvalidSpec


def system_names(ctx: typer.Context) -> list[str]:
    return _names(ctx, with_runs=False)


def run_and_system_names(ctx: typer.Context) -> list[str]:
    return _names(ctx, with_runs=True)


def _names(ctx: typer.Context, with_runs: bool) -> list[str]:
    from tpusystem.client.connection import connect
    from tpusystem.client.kinds import RUNS, SYSTEMS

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


def for_kubectl() -> None:
    """`kubectl_complete-tpu`: kubectl passes the words so far, and reads candidates and then a directive."""
    from tpusystem_cli.main import app

    words = ["tpusystem", *(sys.argv[1:] or [""])]
    os.environ.update(
        _TPUSYSTEM_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1)
    )
    try:
        app(prog_name="tpusystem")
    finally:
        print(":0")  # Falls back to file names when there is no candidate.
