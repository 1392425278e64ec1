import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from scripts.release.generate import files_with_version
from tests.chart.rendering import documents, of_kind, only
from tests.environments import ROOT, UV, program, run
from tests.packaging.installers import DOWNLOAD_URL, REGISTRY, build_release, install_as_krew_does
from tpusystem.version import VERSION

LAUNCHER = ROOT / "scripts" / "release" / "kubectl-tpu"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    (folder / "tpusystem-0.0.1-py3-none-any.whl").touch()
    build_release(folder)
    return folder


@pytest.mark.parametrize("path", files_with_version())
def test_every_copy_of_the_version_is_current_and_would_follow_a_new_one(path):
    assert (ROOT / path).read_text() == files_with_version()[path], "run `make generate`"
    assert VERSION not in files_with_version("99.0.0")[path]


def test_no_manifest_names_an_image_of_another_version():
    folders = ("charts", "deploy", "examples", "gitops")
    texts = [path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.yaml")]

    assert set(re.findall(r"tpusystem-(?:operator|worker):([\w.-]+)", "\n".join(texts))) == {VERSION}


def test_the_changelog_has_this_version():
    assert f"\n## {VERSION}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.slow
def test_the_checksums_cover_every_file_and_no_earlier_release_is_left(release):
    verified = run("sha256sum", "--check", "SHA256SUMS", cwd=release).stdout

    files = {path.name for path in release.glob("[!.]*")} - {"SHA256SUMS"}
    assert files == set(re.findall(r"(\S+): OK", verified))
    assert len(files) == 5 and f"tpusystem-{VERSION}-py3-none-any.whl" in files


@pytest.mark.slow
def test_the_manifest_begins_with_its_namespace_and_is_of_one_version(release):
    namespace, *others = documents((release / "install.yaml").read_text())

    assert (namespace["kind"], len(of_kind(others, "CustomResourceDefinition"))) == ("Namespace", 3)
    assert {one["metadata"]["labels"]["app.kubernetes.io/version"] for one in others} == {VERSION}
    (container,) = only(others, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"{REGISTRY}/tpusystem-operator:{VERSION}"
    assert f"--worker-image={REGISTRY}/tpusystem-worker:{VERSION}" in container["args"]


@pytest.mark.slow
def test_kubectl_runs_the_krew_plugin_which_installs_itself_once(release, tmp_path):
    plugin = yaml.safe_load((release / "tpu.yaml").read_text())["spec"]
    folder = install_as_krew_does(release, tmp_path / "with space")
    (folder / "uv").symlink_to(UV)
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "UV_PYTHON_DOWNLOADS": "never"}
    command = program("kubectl"), "tpu", "--version"

    first, second = (run(*command, cwd=tmp_path, env=os.environ | variables) for _ in range(2))

    assert first.stdout == second.stdout == f"tpusystem {VERSION}\n"
    assert "This happens once" in first.stderr and not second.stderr
    assert plugin["version"] == f"v{VERSION}"
    assert plugin["platforms"][0]["uri"] == f"{DOWNLOAD_URL}/kubectl-tpu-{VERSION}.tar.gz"


def test_without_uv_or_python_the_plugin_says_what_to_install(tmp_path):
    launcher = Path(shutil.copy(LAUNCHER, tmp_path))
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))

    done = run(launcher, "status", env={"PATH": str(tmp_path)}, check=False)

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("kubectl tpu needs uv, or Python 3.11") and done.stderr.count("\n") == 1


def test_a_registry_with_a_scheme_is_refused_before_anything_is_built(tmp_path):
    done = build_release(tmp_path, "--registry=https://registry.example.com", check=False)

    assert "without https://" in done.stderr
    assert done.returncode and not list(tmp_path.iterdir())


@pytest.mark.parametrize("tag", [f"v{VERSION}", VERSION, "v99.0.0"])
def test_the_workflow_first_refuses_a_tag_that_is_not_the_version(tag):
    workflow = yaml.safe_load((ROOT / ".github" / "workflows" / "release.yml").read_text())
    script = next(step["run"] for step in workflow["jobs"]["publish"]["steps"] if "run" in step)
    variables = {"PATH": os.environ["PATH"], "GITHUB_REF_NAME": tag}

    done = run("bash", "-e", "-c", script, cwd=ROOT, env=variables, check=False)

    assert (done.returncode == 0) == (tag == f"v{VERSION}"), done.stderr


def test_make_images_never_pushes_a_tag_twice(tmp_path):
    builder, pushed = tmp_path / "builder", tmp_path / "pushed"
    builder.write_text(
        f'#!/bin/sh\ncase $1 in push) echo "$2" >> {pushed};; manifest) grep -qxF "$3" {pushed};; esac\n'
    )
    builder.chmod(0o755)
    command = "make", "images", f"DOCKER={builder}", f"REGISTRY={REGISTRY}"
    options = {"cwd": ROOT, "env": {"PATH": os.environ["PATH"]}}

    run(*command, **options)
    refused = run(*command, check=False, **options)
    run(*command, "TAG=next", **options)

    assert refused.returncode and "TAG=NAME" in refused.stderr
    assert pushed.read_text().split() == [
        f"{REGISTRY}/tpusystem-{image}:{tag}" for tag in (VERSION, "next") for image in ("operator", "worker")
    ]
