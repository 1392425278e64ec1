import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from benchmarks.browser import chromium
from tests.cluster.dashboard.visitor import Visitor
from tests.environments import ROOT, UV, Environment, run
from tests.packaging.installers import install_as_uv_tool
from tpusystem.version import VERSION
from tpusystem_sandbox.sandbox import Sandbox

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a repository of its own, so that edits count before they are committed."""
    copy = tmp_path_factory.mktemp("source") / "tpusystem"
    ignored = [line.rstrip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".git", *ignored))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=Everything"]):
        run(*git, *arguments)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, repository)
    (built,) = folder.glob("*.whl")
    return built


@pytest.mark.parametrize(
    ("source", "bundled"), [("charts/tpusystem", "chart"), ("crds", "crds"), ("examples", "examples")]
)
def test_the_wheel_holds_the_chart_the_crds_and_the_examples(repository, wheel, source, bundled):
    files = [path for path in (repository / source).rglob("*") if path.is_file()]

    assert files
    with zipfile.ZipFile(wheel) as archive:
        for path in files:
            name = f"tpusystem/bundled/{bundled}/{path.relative_to(repository / source)}"
            assert archive.read(name) == path.read_bytes()


def test_the_operator_starts_with_its_extra_alone_and_that_has_no_jax(wheel, tmp_path):
    environment = Environment(tmp_path / "venv").install(f"{wheel}[operator]")

    assert not environment.packages() & {"jax", "jaxlib", "numpy"}
    assert "--worker-image" in environment.run(environment.bin / "tpusystem-operator", "--help").stdout
    refused = environment.run(environment.bin / "tpusystem", "dashboard", check=False)
    assert refused.stderr.endswith(f"'{wheel}[dashboard]'\n")


def test_the_wheel_holds_the_dashboards_templates_and_scripts(repository, wheel):
    source = repository / "cli"
    files = {str(path.relative_to(source)) for path in source.glob("*/dashboard/**/*.*")}

    with zipfile.ZipFile(wheel) as archive:
        assert "tpusystem_cli/dashboard/static/live.js" in files <= set(archive.namelist())


@pytest.fixture
def scratch(tmp_path):
    """A demo that is killed, as by a test's timeout, cannot take its own sandbox down."""
    yield tmp_path
    for left in tmp_path.glob("*/sandbox"):
        Sandbox(left).down()


def test_installing_from_git_gives_the_same_files_as_the_wheel(repository, wheel, tmp_path):
    commands = install_as_uv_tool(f"git+{repository.as_uri()}", tmp_path)

    assert run(commands / "kubectl-tpu", "--version", cwd=tmp_path).stdout == f"tpusystem {VERSION}\n"
    (packages,) = tmp_path.glob("tools/tpusystem/lib/python*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith(("/", "/RECORD"))]
        assert [name for name in names if (packages / name).read_bytes() != archive.read(name)] == []


def test_the_demo_runs_and_cleans_up(scratch):
    program = Path(sys.executable).with_name("tpusystem")

    demo = run(program, "demo", cwd=scratch, env=os.environ | {"TMPDIR": str(scratch)})

    assert "All cleaned up." in demo.stdout + demo.stderr
    assert not list(scratch.glob("*/sandbox"))


@pytest.mark.long
def test_the_demo_with_a_dashboard_has_a_sweep_a_trainer_and_a_culprit_until_ctrl_c(scratch):
    command = [Path(sys.executable).with_name("tpusystem"), "demo", "--dashboard", "--no-browser"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            address = next(line.split()[-1] for line in demo.stdout if "?token=" in line)
            with chromium() as browser, Visitor(browser, address, demo).tab() as page:
                page.visit()
                assert "At fault: worker" in page.locator("#attention").inner_text()
                assert "Running" in page.locator("#queue").inner_text()
                page.visit("sweeps")
                assert "3 succeeded" in page.locator("#sweeps").inner_text()
        finally:
            demo.send_signal(signal.SIGINT)
        assert "All cleaned up." in demo.stdout.read()
    assert demo.returncode == 0 and not list(scratch.glob("*/sandbox"))


@pytest.mark.long
def test_the_demo_runs_outside_the_checkout(wheel, scratch):
    elsewhere = Environment(scratch / "venv").install("--compile-bytecode", f"{wheel}[sandbox]")

    demo = elsewhere.run(elsewhere.bin / "tpusystem", "demo", variables={"TMPDIR": str(scratch)})

    assert "All cleaned up." in demo.stdout + demo.stderr
    assert not list(scratch.glob("*/sandbox"))
