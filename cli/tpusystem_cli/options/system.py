"""The options that describe a system, for `init` and `run --rm`. Each is named after its field."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tpusystem.api import advice
from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.system_spec import Platform, SystemSpec
from tpusystem.api.validation import check_system
from tpusystem.model.catalog import GENERATIONS
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.console import terminal
from tpusystem_cli.manifests.documents import read_documents

PANEL = "The system"


def _option(name: str, help: str, **more: Any) -> object:
    return typer.Option(name, help=help, rich_help_panel=PANEL, **more)


Accelerator = Annotated[
    str | None,
    _option(
        "--accelerator",
        "v4, v5e, v5p, v6e or tpu7x; a size such as v5litepod-16 or v6e-4x4; or a machine type.",
        autocompletion=lambda: [generation.name for generation in GENERATIONS],
    ),
]
Topology = Annotated[str | None, _option("--topology", "One slice's chips, such as 4x4 or 2x2x4.")]
ChipsPerHost = Annotated[int | None, _option("--chips-per-host", "For 2x4 only: 4 or 8.")]
Slices = Annotated[int | None, _option("--slices", "How many slices form the one JAX world.")]
SpareSlices = Annotated[
    int | None, _option("--spare-slices", "How many more stand by, to take the place of one that is lost.")
]
NodePools = Annotated[list[str] | None, _option("--node-pool", "Use only this pool. Repeatable.")]
PlatformChoice = Annotated[
    Platform | None,
    _option("--platform", "cpu: ordinary nodes stand in for the shape.", case_sensitive=False),
]
Image = Annotated[str | None, _option("--image", "Any image with Python 3.10 or later and JAX.")]
Python = Annotated[str | None, _option("--python", "The interpreter in that image.")]
CompilationCache = Annotated[
    str | None, _option("--compilation-cache", "A folder or gs:// URL that all hosts share.")
]
Preload = Annotated[
    list[str] | None,
    _option("--preload", "Import this ahead of Warm and Primed runs. Repeatable.", metavar="MODULE"),
]
RunsFolder = Annotated[
    str | None,
    _option("--runs-folder", "A folder on one of the template's volumes, for runs' logs and results."),
]
Template = Annotated[
    Path | None, _option("--template", "A YAML file with a pod template, for volumes, Secrets and selectors.")
]
ServiceAccount = Annotated[
    str | None, _option("--service-account", "The workers' Kubernetes service account, for buckets.")
]
Queue = Annotated[str | None, _option("--queue", "A Kueue queue to wait in.")]


def system_fields(
    arguments: Mapping[str, Any], stored_template: Callable[[], object] = dict
) -> dict[str, Any]:
    """The spec's fields among a command's arguments, as far as they were given."""
    fields = {
        name: value
        for name, value in arguments.items()
        if name in SystemSpec.model_fields and value not in (None, (), [])
    }
    if "template" in fields:
        documents = read_documents(Path(fields["template"]))
        if len(documents) != 1:
            raise InvalidSpec(f"{fields['template']} has {len(documents)} documents. Give one pod template.")
        fields["template"] = documents[0]
    if account := arguments.get("service_account"):
        template = fields.get("template") or stored_template() or {}
        if isinstance(template, dict) and isinstance(pod := template.get("spec", {}), dict):
            fields["template"] = template | {"spec": pod | {"serviceAccountName": account}}
    return fields


def advise(name: str, spec: SystemSpec) -> None:
    """On standard error, about a spec that is valid."""
    shape = check_system(spec)
    if form := advice.on_the_form(spec, shape):
        terminal.note(f"TPUSystem {name}: {form}")
    for warning in advice.on_gke(spec, shape):
        terminal.warn(f"TPUSystem {name}: {warning}")


def system_labels(queue: str | None) -> dict[str, str] | None:
    return {KUEUE_LABEL: queue} if queue else None
