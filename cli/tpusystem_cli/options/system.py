"""The options that describe a system, for `init` and `run --rm`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.system_spec import AfterChecks, Platform, SystemSpec
from tpusystem.model.catalog import GENERATIONS
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.manifests.documents import read_documents
from tpusystem_cli.options.common import duration, label_pairs
from tpusystem_cli.options.groups import given_fields

_PANEL = "System"
system_option = partial(typer.Option, rich_help_panel=_PANEL)


@dataclass(frozen=True)
class SystemOptions:
    """An option that is named after a field of `SystemSpec` goes into the spec with no further code."""

    accelerator: Annotated[
        str | None,
        system_option(
            metavar="TYPE",
            help="The TPU type: v4, v5e, v5p, v6e or tpu7x. It can also be a type with a size, such as"
            " v5litepod-16 or v6e-4x4, or a GKE machine type.",
            autocompletion=lambda: [generation.name for generation in GENERATIONS],
        ),
    ] = None
    topology: Annotated[
        str | None,
        system_option(metavar="SHAPE", help="The shape of one slice in chips, such as 4x4 or 2x2x4."),
    ] = None
    chips_per_host: Annotated[
        int | None,
        system_option(
            metavar="N", help="The number of chips on each host, 4 or 8. Only the 2x4 topology has a choice."
        ),
    ] = None
    slices: Annotated[
        int | None,
        system_option(
            metavar="N", help="The number of slices that run one JAX program together. The default is 1."
        ),
    ] = None
    node_pools: Annotated[
        list[str] | None, system_option("--node-pool", metavar="POOL", help="Use only this node pool.")
    ] = None
    platform: Annotated[
        Platform | None,
        system_option(
            metavar="PLATFORM",
            help="tpu (the default), or cpu to simulate the slice on ordinary nodes.",
            case_sensitive=False,
        ),
    ] = None
    image: Annotated[
        str | None,
        system_option(
            metavar="IMAGE",
            help="The workers' container image. It needs Python 3.10 or later and JAX. The default is "
            "the operator's worker image.",
        ),
    ] = None
    python: Annotated[
        str | None, system_option(metavar="PATH", help="The Python interpreter in the image.")
    ] = None
    compilation_cache: Annotated[
        str | None,
        system_option(
            metavar="PATH",
            help="A folder or gs:// URL for JAX's compilation cache. All hosts must be able to reach it.",
        ),
    ] = None
    template: Annotated[
        Path | None,
        system_option(
            metavar="FILE",
            help="A YAML file with a pod template for the workers, which can add volumes, Secrets and "
            "node selectors. It replaces any earlier template.",
        ),
    ] = None
    queue: Annotated[
        str | None, system_option(metavar="NAME", help="Wait for nodes in this Kueue queue.")
    ] = None
    idle_shutdown_seconds: Annotated[
        int | None, duration("--idle-shutdown", "Free the nodes after this long without a run.", _PANEL)
    ] = None
    release: Annotated[
        bool | None,
        system_option(
            "--release/--hold",
            help="Free the nodes as soon as the checks have passed, or keep them (the default).",
        ),
    ] = None
    service_account: Annotated[
        str | None,
        system_option(
            metavar="NAME", help="The workers' Kubernetes service account, for example to reach buckets."
        ),
    ] = None
    runs_folder: Annotated[
        str | None,
        system_option(
            metavar="PATH",
            help="Keep runs' logs and results in this folder, which must be on one of the template's "
            "volumes.",
        ),
    ] = None
    local_checkpoints: Annotated[
        str | None,
        system_option(
            metavar="SIZE", help="Set aside this much of each host's memory for checkpoints, such as 16Gi."
        ),
    ] = None
    spare_slices: Annotated[
        int | None,
        system_option(metavar="N", help="Keep this many extra slices ready to replace one that is lost."),
    ] = None
    label: Annotated[
        list[str] | None,
        system_option(
            metavar="KEY=VALUE", help="Add a label to the system, by which `run --on` can choose it."
        ),
    ] = None
    preload: Annotated[
        list[str] | None,
        system_option(metavar="MODULE", help="Import this module before a --warm or --primed run starts."),
    ] = None

    def spec_fields(self, stored_template: Callable[[], object] = dict) -> dict[str, Any]:
        """Without --template, a service account is added to the template that `stored_template` returns."""
        fields = given_fields(self, SystemSpec)
        if self.template:
            documents = read_documents(self.template)
            if len(documents) != 1:
                raise InvalidSpec(f"{self.template} has {len(documents)} documents. Give one pod template.")
            fields["template"] = documents[0]
        if self.service_account:
            template = fields.get("template") or stored_template() or {}
            if isinstance(template, dict) and isinstance(pod := template.get("spec", {}), dict):
                fields["template"] = template | {"spec": pod | {"serviceAccountName": self.service_account}}
        if self.local_checkpoints:
            fields["local_checkpoints"] = {"size": self.local_checkpoints}
        if self.release is not None:
            fields["after_checks"] = AfterChecks.RELEASE if self.release else AfterChecks.HOLD
        return fields

    def labels(self) -> dict[str, str] | None:
        return label_pairs(self.label) | ({KUEUE_LABEL: self.queue} if self.queue else {}) or None
