"""The options that choose a cluster and a namespace, as kubectl's do."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpusystem_cli.options.deferred_imports import deferring

if TYPE_CHECKING:
    from tpusystem.client.client import Client

_option = partial(typer.Option, rich_help_panel="Cluster")


@dataclass(frozen=True)
class ClusterOptions:
    namespace: Annotated[
        str | None,
        _option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="The Kubernetes namespace. The default is that of the context.",
        ),
    ] = None
    context: Annotated[
        str | None, _option(metavar="NAME", help="The kubeconfig context. The default is the current one.")
    ] = None
    kubeconfig: Annotated[
        Path | None,
        _option(metavar="FILE", help="The kubeconfig file. The default is $KUBECONFIG or ~/.kube/config."),
    ] = None

    def connect(self) -> "Client":
        # These are most of the time that the Kubernetes client takes to import. It needs the first two only
        # for a kubeconfig's `auth-provider`, which credential plugins have replaced.
        with (
            deferring("oauthlib", "oauthlib.oauth2", "requests_oauthlib"),
            deferring("google", "google.auth", "google.auth.transport", "google.auth.transport.requests"),
            deferring(
                *(
                    f"kubernetes.{part}"
                    for part in ("dynamic", "informer", "leaderelection", "stream", "watch")
                )
            ),
        ):
            import kubernetes  # noqa: F401
        # Every command loads this module, and those that need no cluster start sooner without the client.
        from tpusystem.client.client import connect

        return connect(self.namespace, context=self.context, kubeconfig=self.kubeconfig)
