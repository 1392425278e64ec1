"""The packaged chart, and the same chart as one plain manifest."""

import shutil
import tempfile
from pathlib import Path

from scripts.release.tools import ROOT, find_helm, output_of
from tpusystem.version import VERSION


def package_chart(folder: Path, registry: str, image_tag: str) -> Path:
    """Its default values name the images in that registry."""
    replacements = {}
    if registry:
        replacements["repository: tpusystem-operator"] = f"repository: {registry}/tpusystem-operator"
    if image_tag != VERSION:
        replacements['tag: ""'] = f'tag: "{image_tag}"'
    with tempfile.TemporaryDirectory() as scratch:
        chart = shutil.copytree(ROOT / "charts" / "tpusystem", Path(scratch, "tpusystem"))
        # Edited as text, so that `helm show values` keeps the comments.
        values = (chart / "values.yaml").read_text(encoding="utf-8")
        for old, new in replacements.items():
            assert values.count(old) == 1, old
            values = values.replace(old, new)
        (chart / "values.yaml").write_text(values, encoding="utf-8")
        output_of(find_helm(), "package", chart, "--destination", folder)
    return folder / f"tpusystem-{VERSION}.tgz"


def write_manifest(folder: Path, chart: Path) -> Path:
    """kubectl applies in order, so the namespace comes first."""
    namespace = (ROOT / "deploy" / "namespace.yaml").read_text(encoding="utf-8")
    rendered = output_of(find_helm(), "template", "tpusystem", chart, "--namespace=tpusystem")
    heading = (
        f"# tpusystem {VERSION}. Install it with: kubectl apply --server-side -f install.yaml\n"
        "# `kubectl delete -f` also deletes the CRDs, and every system and run with them.\n"
    )
    manifest = folder / "install.yaml"
    manifest.write_text(heading + namespace + rendered, encoding="utf-8")
    return manifest
