"""Writes the version into the files that must spell it out, and renders deploy/ from the chart."""

import re

from scripts.release.tools import ROOT, find_helm, output_of
from tpusystem.version import VERSION

_WORKER_IMAGE = "tpusystem-worker:"
# What comes right before the version, by file.
_PREFIXES = {
    "charts/tpusystem/Chart.yaml": ("\nversion: ", "\nappVersion: "),
    "deploy/kustomization.yaml": ("newTag: ", _WORKER_IMAGE),
    "examples/gate/job.yaml": (_WORKER_IMAGE,),
    "gitops/argocd/applications.yaml": ("targetRevision: v",),
    "gitops/flux/operator.yaml": ("{tag: v",),
}


def files_with_version(version: str = VERSION) -> dict[str, str]:
    """Contents by path within the checkout."""
    files = {}
    for path, prefixes in _PREFIXES.items():
        text = (ROOT / path).read_text(encoding="utf-8")
        for prefix in prefixes:
            text, count = re.subn(rf"(?<={re.escape(prefix)})\d[\w.-]*", version, text)
            if not count:
                raise SystemExit(f"{path} has no version after {prefix!r}. Update {__file__}.")
        files[path] = text
    return files


if __name__ == "__main__":
    for path, content in files_with_version().items():
        (ROOT / path).write_text(content, encoding="utf-8")
    rendered = output_of(ROOT / "scripts" / "render-deploy", HELM=find_helm())
    (ROOT / "deploy" / "operator.yaml").write_text(rendered, encoding="utf-8")
