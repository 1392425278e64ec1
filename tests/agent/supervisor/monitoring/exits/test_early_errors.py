"""A command that swallows an error from before JAX was imported does not pass in silence."""

import pytest

from tests.agent.supervisor.monitoring.exits.hosts import run

pytestmark = pytest.mark.slow

FILES = {
    "train.py": "import argparse\nargparse.ArgumentParser().parse_args()\nopen('config.yaml')\nimport lib",
    "lib/__init__.py": "from . import (\n    model,\n)",
    "lib/model.py": "import os, jax.numpy as jnp",
    "installed.py": "import sys\nsys.path.append('site-packages')\nsys.exit(3)\nfrom trainer.cli import main",
    "site-packages/trainer/cli.py": "import jax",
    "tool.py": "import sys\nsys.path.append('site-packages')\nsys.exit(3)\nimport optional",
    "site-packages/optional.py": "def convert():\n    import jax",
    "raises.py": "raise SystemExit(4)\nimport lib",
    "probe.py": "raise ValueError('no data')",
    "asks.py": "import subprocess, sys\nsubprocess.run([sys.executable, 'probe.py'])",
    "chatty.py": "while True: print('line')",
}


@pytest.mark.parametrize(
    ("shell", "text", "words", "exit_code"),
    [
        ("sh", "python train.py 2>&1 | tee log", "FileNotFoundError", 1),
        ("sh", "python train.py --stpes 2>&1 | tee log; echo done", "That was train.py", 2),
        ("sh", "python -m train || true", "FileNotFoundError", 1),
        ("sh", "python installed.py | cat", "That was installed.py", 3),
        ("sh", "python raises.py; true", "That was raises.py", 4),
        ("sh", "cd . && A=1 python probe.py 2>&1 | tee log", "ValueError: no data", 1),
        ("sh", "python -c 'import probe' | cat", "ValueError: no data", 1),
        ("sh", "pyton train.py 2>&1 | tee log", "pyton: not found", 127),
        ("bash", "pyton train.py |& tee log", "pyton: command not found", 127),
        ("bash", "./trian.sh | cat", "./trian.sh: No such file", 127),
    ],
)
def test_a_clear_case_fails_the_run(hosts, shell, text, words, exit_code):
    outcome = run(hosts[:1], shell, "-c", text, files=FILES)

    assert (outcome.status.phase, outcome.status.exit_code) == ("Failed", exit_code), outcome
    assert words in outcome.status.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("python -c 'import absent' || echo installing", "python -c exited with code 1: ModuleNotFound"),
        ("python probe.py | cat; ls | cat", "probe.py exited with code 1: ValueError: no data"),
        ("python train.py || python -c pass", "train.py exited with code 1: FileNotFoundError"),
        ("python tool.py | cat", "tool.py exited with code 3"),
        ("python asks.py | cat", "probe.py exited with code 1"),
        ("python chatty.py | head -n 1", "BrokenPipeError"),
        ("no-such-smi | cat; echo working", "no-such-smi: not found"),
    ],
)
def test_an_unclear_one_is_a_warning(hosts, text, words):
    outcome = run(hosts[:1], "sh", "-c", text, files=FILES)

    assert outcome.status.phase == "Succeeded", outcome
    assert words in outcome.status.warning


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("NO_EXIT_CHECK=1 python train.py | cat", {}),
        ("NO_EXIT_CHECK=1 pyton train.py | cat", {}),
        ("python train.py | cat; pyton train.py | cat", {"NO_EXIT_CHECK": "1"}),
        ("python -c pass; echo 'config: not found'", {}),
    ],
)
def test_there_is_a_way_out(hosts, text, variables):
    status = run(hosts[:1], "sh", "-c", text, files=FILES, env=variables).status

    assert (status.phase, status.warning) == ("Succeeded", None)
