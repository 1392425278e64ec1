import json
import os
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from tpusystem.bundled import EXAMPLES

PROGRAM = str(Path(sys.executable).with_name("tpusystem"))
MANIFEST = str(EXAMPLES / "system.yaml")
NEED_A_CLUSTER = ["status", "doctor", "report", "run a -- ls"] + [
    f"{command} a"
    for command in (
        "init",
        "shutdown",
        "check",
        "topology",
        "logs",
        "cancel",
        "stacks",
        "why",
        "top",
        "profile",
    )
]


@pytest.fixture
def dead_cluster(tmp_path):
    """A kubeconfig for a port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{reserved.getsockname()[1]}"
        content = {
            "current-context": "dead",
            "contexts": [{"name": "dead", "context": {"cluster": "dead"}}],
            "clusters": [{"name": "dead", "cluster": {"server": server}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(content))
        yield server


@pytest.mark.parametrize("args", [["--help"], ["plan", "-f", MANIFEST], ["topology", "-f", MANIFEST]])
def test_offline_commands_import_neither_jax_nor_the_kubernetes_client(args):
    traced = subprocess.run(
        [sys.executable, "-v", PROGRAM, *args], capture_output=True, text=True, check=True
    )
    imported = {line.split("'")[1] for line in traced.stderr.splitlines() if line.startswith("import '")}

    assert "typer" in imported
    assert not imported & {"jax", "numpy", "kubernetes", "tpusystem_sandbox", "flask", "IPython"}


def test_version(tpu):
    assert tpu("--version").out == f"tpusystem {version('tpusystem')}\n"


def test_a_typo_gets_a_suggestion(tpu):
    assert "Did you mean 'status'" in tpu("stauts").err


@pytest.mark.parametrize("command", NEED_A_CLUSTER)
def test_a_cluster_that_does_not_answer_gives_one_line(tpu, dead_cluster, command):
    result = tpu(*command.split())

    assert result.code == 1
    assert result.err.startswith(f"Error: Cannot reach the cluster at {dead_cluster}: Connection refused.")
    assert result.err.count("\n") == 1


@pytest.mark.parametrize("command", NEED_A_CLUSTER)
def test_every_command_prints_its_error_as_json(tpu, dead_cluster, command):
    result = tpu("-o", "json", *command.split())

    message = result.err.removeprefix("Error: ").strip()
    assert (result.code, json.loads(result.out)) == (
        1,
        {"error": {"reason": "Unreachable", "message": message}},
    )


@pytest.mark.parametrize(
    ("words", "code", "reason", "message"),
    [
        ("status My/TPU -ojson", 1, "InvalidSpec", "not a valid name"),
        ("status -Ao JSON", 1, "Unreachable", "Cannot reach"),
        ("status --no-such-option --output=yaml", 2, "Usage", "No such option"),
        ("--no-such-option status -o json", 2, "Usage", "No such option"),
        ("stauts -o json", 2, "Usage", "Did you mean 'status'"),
        ("init -o json", 2, "Usage", "Missing argument"),
        ("run -o json --rm -- ls -o yaml", 2, "Usage", "needs --accelerator"),
        ("-o json sandbox env --dir absent", 1, "SandboxError", "There is no sandbox"),
    ],
)
def test_every_kind_of_error_is_printed_as_data(tpu, dead_cluster, words, code, reason, message):
    result = tpu(*words.split())

    error = (yaml.safe_load if "=yaml" in words else json.loads)(result.out)["error"]
    assert (result.code, error["reason"]) == (code, reason)
    assert message in error["message"]


@pytest.mark.parametrize("words", ["run demo -- gcc -o json", "status -o", "status -o xml"])
def test_an_error_is_not_data_unless_that_was_asked_for(tpu, dead_cluster, words):
    result = tpu(*words.split())

    assert result.code != 0
    assert result.out == ""


def test_no_kubeconfig_gives_one_line(tpu):
    assert tpu("status").err.startswith("Error: No cluster is configured")


def test_cluster_options_go_before_or_after_the_command_and_the_later_wins(tpu, dead_cluster):
    assert "no context 'before'" in tpu("--context", "before", "status").err
    assert "no context 'after'" in tpu("--context", "before", "status", "--context", "after").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run demo", "Name a system and a command"),
        ("run -- python x.py", "Name a system and a command"),
        ("run demo python -- x.py", "Only the system's name"),
        ("run --rm -- ls", "needs --accelerator"),
        ("run demo --topology 4x4 -- ls", "need --rm"),
        ("run demo --timeout soon -- ls", "not a duration"),
        ("run demo --sweep seed=0-9 -- ls {seed}", "Write seed=0..9"),
        ("run demo --sweep seed=0 seed=1 -- ls {seed}", "If your shell has expanded braces"),
        ("run demo -e NOT_SET_ANYWHERE -- ls", "is not set here"),
        ("run --rm --accelerator v5e --topology 3x3 -- ls", "nearest shapes"),
        ("run --rm --accelerator v4-8 --workers 1 -- ls", "no worker 0/1"),
        ("status My/TPU", "not a valid name"),
    ],
)
def test_a_wrong_command_line_is_refused_before_the_cluster_is_asked(tpu, dead_cluster, words, message):
    result = tpu(*words.split())

    assert result.code != 0
    assert message in result.err


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)

    result = subprocess.run([PROGRAM, "plan", "-f", MANIFEST], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert result.stderr == b""


@pytest.mark.parametrize(
    ("words", "candidates"),
    [(["sta"], ["status", "stacks"]), (["init", "a", "--accelerator", "v5"], ["v5e", "v5p"])],
)
def test_kubectl_gets_completions(words, candidates):
    program = "from tpusystem_cli.completion import for_kubectl; for_kubectl()"

    answer = subprocess.check_output([sys.executable, "-c", program, *words], text=True)

    assert answer.split() == [*candidates, ":0"]
