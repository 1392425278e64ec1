"""Writes the files that are derived from the models: `python -m tpusystem.api.generate CHECKOUT`."""

import json
import sys
from pathlib import Path

import yaml

from tpusystem.api.crds import definitions
from tpusystem.api.field_pages import spec_page, status_page

_NOTICE = "Generated from lib/tpusystem/api by `make generate`."


def generated_files() -> dict[str, str]:
    """Contents by path within the checkout."""
    files = {}
    for definition in definitions():
        names = definition["spec"]["names"]
        # A trip through JSON leaves no shared objects for YAML to write as anchors.
        plain = json.loads(json.dumps(definition))
        text = f"# {_NOTICE}\n" + yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=110)
        files[f"crds/{names['plural']}.yaml"] = text
        # Helm packages only what lies inside the chart.
        files[f"charts/tpusystem/files/{names['plural']}.yaml"] = text
    for name, page in (("spec", spec_page), ("status", status_page)):
        files[f"docs/reference/{name}.md"] = f"<!-- {_NOTICE} -->\n\n{page(definitions())}"
    return files


if __name__ == "__main__":
    for path, content in generated_files().items():
        target = Path(sys.argv[1], path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content, encoding="utf-8")
