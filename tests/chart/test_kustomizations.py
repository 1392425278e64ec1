import json
import os
import shutil

import pytest

from tests.chart.rendering import documents, only, render, template
from tests.environments import ROOT, program, run
from tpusystem.version import VERSION


def build(folder):
    return documents(run(program("kubectl"), "kustomize", folder).stdout)


def comparable(objects):
    # Each tool has its own annotations for keeping the CRDs.
    for one in objects:
        one["metadata"].pop("annotations", None)
    return {(one["kind"], one["metadata"]["name"]): one for one in objects if one["kind"] != "Namespace"}


def test_the_rendered_copy_is_current():
    rendered = run(ROOT / "scripts" / "render-deploy", env=os.environ | {"HELM": str(program("helm"))})

    stored = (ROOT / "deploy" / "operator.yaml").read_text()

    assert documents(stored) == documents(rendered.stdout), "run `make generate`"


def test_the_kustomization_installs_what_the_chart_does():
    assert comparable(build(ROOT / "deploy")) == comparable(render())


def test_the_health_checks_join_argo_cds_own_settings(tmp_path):
    shutil.copytree(ROOT / "gitops" / "argocd", tmp_path / "health")
    theirs = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "argocd-cm"},
        "data": {"url": "x"},
    }
    (tmp_path / "argocd.yaml").write_text(json.dumps(theirs))
    (tmp_path / "kustomization.yaml").write_text("{resources: [argocd.yaml], components: [health]}")

    merged = only(build(tmp_path), "ConfigMap")

    assert merged["metadata"]["name"] == "argocd-cm"
    assert merged["data"] == theirs["data"] | {
        f"resource.customizations.health.tpusystem.dev_{kind}": (
            tmp_path / "health" / f"{kind.lower()}.lua"
        ).read_text()
        for kind in ("TPUSystem", "TPURun")
    }


@pytest.mark.parametrize("tool", ["flux", "argocd"])
def test_the_gitops_examples_give_values_that_the_chart_takes(tool):
    if tool == "flux":
        release = only(documents((ROOT / "gitops/flux/operator.yaml").read_text()), "HelmRelease")
        values = release["spec"]["values"]
    else:
        application = documents((ROOT / "gitops/argocd/applications.yaml").read_text())[0]
        values = application["spec"]["source"]["helm"]["valuesObject"]

    assert f"--worker-image=registry.example.com/tpusystem-worker:{VERSION}" in template(values).stdout
