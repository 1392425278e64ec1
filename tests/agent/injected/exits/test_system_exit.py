"""The status of a process that has not joined its peers reaches the supervisor, however it exits."""

import os
import subprocess
import sys

import pytest

from tests.environments import ROOT
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents

PATH = ":".join(str(ROOT / one) for one in ("agent/tpusystem_agent/injected/startup", "agent", "lib"))
CATCHES = "try: sys.exit('caught')\nexcept SystemExit: pass\n"


def python(folder, *arguments):
    variables = os.environ | {"PYTHONPATH": PATH, EPOCH_DIR: str(folder)}
    return subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("before", ["", "import jax\n"], ids=["before JAX", "after JAX"])
@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("sys.exit(3)", 3, ""),
        ("raise SystemExit(3)", 3, ""),
        ("exit(9)", 9, ""),
        ("class Leave(SystemExit): pass\nraise Leave(256 + 10)", 10, ""),
        ("sys.exit('no data')", 1, "no data"),
        ("import argparse; argparse.ArgumentParser().error('wrong')", 2, ""),
        ("try: {}['lr']\nexcept KeyError: sys.exit(1)", 1, "KeyError: 'lr'"),
        ("import atexit, os; atexit.register(os._exit, 5)", 5, ""),
        (f"{CATCHES}raise SystemExit(4)", 4, ""),
        (CATCHES, 0, ""),
        ("import threading; threading.Thread(target=sys.exit, args=[3]).start()", 0, ""),
        ("raise SystemExit", 0, ""),
    ],
)
def test_only_the_exit_that_ends_the_process_counts(tmp_path, before, ending, status, error):
    # Importing it is all that matters here, and the real one takes seconds.
    (tmp_path / "jax.py").touch()
    (tmp_path / "train.py").write_text(f"import sys\n{before}{ending}\nimport jax as later")
    exits = ExitFollower(ProgramEvents(tmp_path))

    done = python(tmp_path, tmp_path / "train.py")
    exits.read([])

    assert done.returncode == status, done.stderr
    failure = exits.failure()
    assert ((failure.status, failure.error) if failure else (0, "")) == (status, error)


def test_the_class_is_left_as_it_is(tmp_path):
    assert (
        python(tmp_path, "-c", "print(type(vars(SystemExit)['code']))").stdout
        == "<class 'member_descriptor'>\n"
    )


def test_a_crash_in_pythons_teardown_does_not_hide_a_failure(tmp_path):
    crashes = (
        "class Crash:\n    def __del__(self, kill=os.kill, pid=os.getpid()): kill(pid, 9)\nkept = Crash()"
    )
    (tmp_path / "train.py").write_text(f"import os, sys\n{crashes}\nsys.exit(3)\nimport jax")
    exits = ExitFollower(ProgramEvents(tmp_path))

    assert python(tmp_path, tmp_path / "train.py").returncode == -9
    exits.read([])

    assert exits.failure().status == 3
