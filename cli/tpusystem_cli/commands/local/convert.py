"""`tpusystem convert`."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tpusystem.api.common import Json
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, dump, emit_list
from tpusystem_cli.manifests.conversion import resources, workload
from tpusystem_cli.manifests.conversion.shapes import ShapeFlags
from tpusystem_cli.manifests.documents import read_documents, source_name
from tpusystem_cli.manifests.planning import Plans, add_to_plans, flatten_lists, title_of
from tpusystem_cli.options.common import Output
from tpusystem_cli.views.advice import advise

_PLACEHOLDER = re.compile(r"\$\{\w+\}|\{\{.*\}\}")


def convert(
    file: Annotated[
        Path,
        typer.Option(
            "--filename", "-f", metavar="FILE", help="A file of JobSets or Jobs, or `-` for standard input."
        ),
    ],
    accelerator: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE",
            help="The TPU type, such as v6e or v5litepod-16, if the pods' node selector has none.",
        ),
    ] = None,
    topology: Annotated[
        str | None,
        typer.Option(
            metavar="SHAPE", help="The slice's shape, such as 4x4, if the pods' node selector has none."
        ),
    ] = None,
    output: Output = None,
) -> None:
    """Convert a JobSet or an Indexed Job to a TPUSystem and a TPURun.

    It prints the new manifests, and warns of each setting that it could not carry over.

    Examples:
        # Convert a JobSet.
        tpusystem convert -f jobset.yaml
    """
    converted: list[Json] = []
    for number, manifest in enumerate(flatten_lists(read_documents(file)), 1):
        title = title_of(manifest) or f"document {number}"
        if isinstance(manifest, dict) and manifest.get("kind") in workload.KINDS:
            try:
                converted += _converted(manifest, ShapeFlags(accelerator, topology), title)
            except InvalidSpec as error:
                raise InvalidSpec(f"{source_name(file)}, {title}: {error}{_on_placeholders(error)}") from None
        else:
            _note(title, _on_other_kinds(manifest))
    if not converted:
        raise InvalidSpec(f"There is no {listed(workload.KINDS, 'or')} in {source_name(file)}.")
    if output is Format.JSON:
        emit_list(converted, output)
    else:
        sys.stdout.write("---\n".join(dump(manifest, Format.YAML) for manifest in converted))


def _converted(manifest: Json, flags: ShapeFlags, title: str) -> tuple[Json, Json]:
    note, plans = partial(_note, title), Plans()
    if not (original := workload.read(manifest, note)).name:
        raise InvalidSpec("metadata.name is required.")
    system, run = resources.convert(original, flags, note)
    add_to_plans(system, plans)
    add_to_plans(run, plans)
    advise(plans.systems[0].name, plans.systems[0].spec)
    return system, run


def _note(title: str, sentence: str) -> None:
    terminal.warn(terminal.one_line(f"{title}: {sentence}"))


def _on_other_kinds(manifest: Any) -> str:
    spec = manifest.get("spec") if isinstance(manifest, dict) else None
    if isinstance(spec, dict) and spec.get("clusterIP") == "None":
        return "It is left out: workers need no headless Service."
    return "It is no JobSet or Job, and is left out. If the workers need it, apply it as it is."


def _on_placeholders(error: InvalidSpec) -> str:
    return (
        " Fill in the file's placeholders first, as with envsubst." if _PLACEHOLDER.search(str(error)) else ""
    )
