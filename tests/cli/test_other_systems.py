import os
import pty
import subprocess

import pytest

from tests.cli import other_systems
from tpusystem import platforms
from tpusystem.bundled import EXAMPLES

IMPORT_EVERYTHING = """
import importlib, pkgutil
for package in ("tpusystem.client", "tpusystem_cli"):
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        print(importlib.import_module(found.name).__name__)
# Jupyter's own packages choose by `sys.platform`, so the modules that import them are left to mypy.
for name in ("commands", "listener", "settings"):
    importlib.import_module(f"tpusystem.notebook.{name}")
"""


@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_every_module_of_the_client_and_the_cli_can_be_imported(system):
    done = subprocess.run(other_systems.command(system, "-c", IMPORT_EVERYTHING), capture_output=True)

    assert done.returncode == 0, done.stderr.decode()
    assert b"tpusystem_cli.commands.sessions.prompt" in done.stdout.split()


def test_windows_writes_utf8_to_a_pipe():
    drawn = subprocess.check_output(
        other_systems.command("win32", "topology", "-f", EXAMPLES / "system.yaml")
    )

    assert "┌" in drawn.decode()


def test_windows_refuses_to_type_into_a_run_before_it_submits_one(tmp_path):
    ours, theirs = pty.openpty()
    done = subprocess.run(
        other_systems.command("win32", "run", "demo", "-i", "--", "cat"),
        stdin=theirs,
        stdout=theirs,
        stderr=subprocess.PIPE,
        cwd=tmp_path,
        env=os.environ | {"KUBECONFIG": str(tmp_path / "absent")},
    )
    os.close(ours)
    os.close(theirs)

    assert done.returncode == 1
    assert b"needs a Unix terminal, which Windows does not have" in done.stderr


@pytest.mark.parametrize("system", ["WINDOWS", "MACOS"])
@pytest.mark.parametrize("words", ["demo", "demo --dashboard", "sandbox up", "sandbox pool list"])
def test_the_sandbox_says_that_it_needs_linux(tpu, monkeypatch, system, words):
    monkeypatch.setattr(platforms, system, True)

    result = tpu(*words.split())

    assert result.code == 1
    assert result.err.startswith("Error: The sandbox and the demo run only on Linux.")


@pytest.mark.parametrize("words", [("demo:a", r"c:\results"), ("d:/data", "demo:data"), ("c:a", ".")])
def test_a_drive_is_not_taken_for_a_run_on_windows(tpu, monkeypatch, words):
    monkeypatch.setattr(platforms, "WINDOWS", True)

    assert "No cluster is configured" in tpu("cp", *words).err


def test_windows_warns_of_a_sent_file_that_the_command_names_with_a_backslash(tpu, monkeypatch, tmp_path):
    monkeypatch.setattr(platforms, "WINDOWS", True)
    (tmp_path / "train.py").touch()

    result = tpu("run", "demo", "--", "python", r".\train.py", r"--pattern=\d")

    assert result.err.count("Warning") == 1
    assert r"will not find .\train.py. Write train.py." in result.err
