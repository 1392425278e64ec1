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

_PANEL = "The system"
system_option = partial(typer.Option, rich_help_panel=_PANEL)


@dataclass(frozen=True)
class SystemOptions:
    """An option that is named after a field of `SystemSpec` goes into the spec with no further code."""

    accelerator: Annotated[
        str | None,
        system_option(
            help="v4, v5e, v5p, v6e or tpu7x; a size such as v5litepod-16 or v6e-4x4; or a machine type.",
            autocompletion=lambda: [generation.name for generation in GENERATIONS],
        ),
    ] = None
    topology: Annotated[str | None, system_option(help="One slice's chips, such as 4x4 or 2x2x4.")] = None
    chips_per_host: Annotated[int | None, system_option(help="For 2x4 only: 4 or 8.")] = None
    slices: Annotated[int | None, system_option(help="How many slices form the one JAX world.")] = None
    node_pools: Annotated[
        list[str] | None, system_option("--node-pool", help="Use only this pool. Repeatable.")
    ] = None
    platform: Annotated[
        Platform | None,
        system_option(help="cpu: ordinary nodes stand in for the shape.", case_sensitive=False),
    ] = None
    image: Annotated[str | None, system_option(help="Any image with Python 3.10 or later and JAX.")] = None
    python: Annotated[str | None, system_option(help="The interpreter in that image.")] = None
    compilation_cache: Annotated[
        str | None, system_option(help="A folder or gs:// URL that all hosts share.")
    ] = None
    template: Annotated[
        Path | None,
        system_option(help="A YAML file with a pod template, for volumes, Secrets and selectors."),
    ] = None
    queue: Annotated[str | None, system_option(help="A Kueue queue to wait in.")] = None
    idle_shutdown_seconds: Annotated[
        int | None, duration("--idle-shutdown", "Free the nodes after this long without a run.", _PANEL)
    ] = None
    release: Annotated[
        bool | None,
        system_option(
            "--release/--hold", help="Free the nodes once the checks have passed, or keep them (the default)."
        ),
    ] = None
    service_account: Annotated[
        str | None, system_option(help="The workers' Kubernetes service account, for buckets.")
    ] = None
    runs_folder: Annotated[
        str | None,
        system_option(help="A folder on one of the template's volumes, for runs' logs and results."),
    ] = None
    local_checkpoints: Annotated[
        str | None,
        system_option(metavar="SIZE", help="A folder in each host's memory for checkpoints, as 16Gi."),
    ] = None
    spare_slices: Annotated[
        int | None, system_option(help="How many more stand by, to take the place of one that is lost.")
    ] = None
    label: Annotated[
        list[str] | None, system_option(metavar="KEY=VALUE", help="A label, for `run --on`. Repeatable.")
    ] = None
    preload: Annotated[
        list[str] | None,
        system_option(metavar="MODULE", help="Import this ahead of Warm and Primed runs. Repeatable."),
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
