import re
import sys

import psutil
import pytest

from tests.cluster.tenant import until
from tests.environments import ROOT, run

SUITE = """
import os, subprocess

kept = []

def test_careless():
    {}
"""
STARTER = [sys.executable, "-c", "import subprocess; subprocess.Popen(['sleep', '60'])"]


def pytest_on(folder, statement):
    (folder / "test_it.py").write_text(SUITE.format(statement))
    options = ["-p", "tests.leftovers", "-o", "leftover_seconds=0"]
    return run(sys.executable, "-m", "pytest", *options, folder, cwd=ROOT, check=False)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        pytest.param('kept.append(subprocess.Popen(["/bin/sleep", "60"], env={}))', "sleep 60", id="a child"),
        pytest.param(f"subprocess.run({STARTER!r})", "sleep 60, from .*::test_careless", id="an orphan"),
        pytest.param(
            'kept.append(subprocess.Popen("true")); os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)',
            "never waited for",
            id="a zombie",
        ),
    ],
)
def test_a_leftover_fails_the_run_and_is_ended(tmp_path, statement, words):
    done = pytest_on(tmp_path, statement)

    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    # In CI, pytest repeats the whole message in its summary.
    [pid] = set(re.findall(rf"^(\d+) .*{words}", done.stdout, re.MULTILINE))
    until(lambda: has_ended(int(pid)), patience=30)


def test_a_tidy_run_passes(tmp_path):
    assert pytest_on(tmp_path, 'subprocess.run("true")').returncode == pytest.ExitCode.OK
