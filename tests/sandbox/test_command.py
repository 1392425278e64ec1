import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tpusystem_cli.commands.local import sandbox as command
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.network import Network


def run(directory, *args):
    return CliRunner().invoke(command.app, [*args, "--dir", str(directory)])


def test_exports_survive_the_shell(tmp_path):
    folder = SandboxFolder(tmp_path / "it's $here")
    folder.create(Network(16), Path("unused"))

    script = run(folder.root, "env").stdout + 'echo "$KUBECONFIG"; echo "${PATH%%:*}"'

    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{folder.kubeconfig}\n{folder.bin}\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["env"], "There is no sandbox"),
        (["up", "--pool", "v5e:3x3"], "nearest shapes"),
        (["pool", "add", "cpu", "--label", "spot"], "is not a label"),
    ],
)
def test_bad_input_gives_one_line_and_makes_nothing(tmp_path, args, words):
    result = run(tmp_path / "sandbox", *args)

    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert words in line
    assert not any(tmp_path.iterdir())


def test_down_succeeds_when_there_is_nothing_to_end(tmp_path):
    assert run(tmp_path, "down").exit_code == 0


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)

    assert "needs the `sandbox` extra" in run(tmp_path, "up").stderr
