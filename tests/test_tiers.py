import json
import os
import sys

import pytest

from tests.environments import ROOT, run
from tests.tiers import FAST_SECONDS, RECORD

SETTINGS = "[pytest]\ntestpaths = tests\naddopts = -p tests.tiers\nmarkers =\n  slow\n  long\n"
CONFTEST = """
import os, pytest

@pytest.fixture(scope="session")
def sandbox(): pass

@pytest.fixture(autouse=True)
def note(request):
    with open("ran", "a") as file:
        print(request.node.name, os.environ.get("PYTEST_XDIST_WORKER"), file=file)
"""
MIXED = """
import time, pytest

@pytest.fixture(scope="module")
def agent(): pass

def test_quick(): pass
def test_costly(): time.sleep(0.3)
def test_pays(agent): pass
def test_follows(agent): pass

@pytest.mark.slow
def test_slow(): pass

@pytest.mark.long
def test_long(): pass
"""
USUAL = {"test_quick", "test_costly", "test_pays", "test_follows", "test_slow"}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "pytest.ini").write_text(SETTINGS)
    (tmp_path / "tests/conftest.py").write_text(CONFTEST)
    (tmp_path / "tests/test_mixed.py").write_text(MIXED)
    return tmp_path


def python(project, *arguments, **options):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    variables["PYTHONPATH"] = str(ROOT)
    return run(sys.executable, "-P", "-m", *arguments, cwd=project, env=variables, **options)


def ran(project, *options):
    """The worker of each test that ran."""
    (project / "ran").write_text("")
    python(project, "pytest", *options)
    return dict(map(str.split, (project / "ran").read_text().splitlines()))


def record(project, usual):
    (project / RECORD).write_text(json.dumps({"usual": usual}))


def test_without_a_record_the_markers_decide(project):
    assert ran(project, "--tier=usual").keys() == USUAL
    assert ran(project, "--tier=long").keys() == {"test_long"}
    assert ran(project, "--tier=fast").keys() == USUAL - {"test_slow"}


def test_the_fast_tier_leaves_out_what_does_not_fit_and_takes_what_is_new(project):
    too_long = ["tests/test_mixed.py::test_costly", "tests/test_mixed.py (shared fixtures)", "tests/gone.py"]
    record(project, dict.fromkeys(too_long, FAST_SECONDS))

    assert ran(project, "--tier=fast").keys() == {"test_quick"}


def test_only_a_whole_run_is_recorded_and_it_replaces_only_its_tier(project):
    (project / RECORD).write_text(json.dumps({"usual": {"tests/gone.py": 1}, "long": {"kept": 1}}))
    for narrowing in ("-kquick", "--ignore=tests/other", "--deselect=tests/test_mixed.py::test_costly"):
        ran(project, "--tier=usual", narrowing)
    assert "No durations have been noted" in python(project, "tests.tiers", check=False).stderr

    ran(project, "--tier=usual", "-n2", "--dist=loadgroup")
    python(project, "tests.tiers")

    written = json.loads((project / RECORD).read_text())
    assert written["long"] == {"kept": 1}
    assert {"tests/test_mixed.py::test_costly", "tests/test_mixed.py (slow)"} <= written["usual"].keys()
    assert "tests/gone.py" not in written["usual"]


def test_files_on_the_sandbox_are_balanced_over_as_few_workers_as_they_need(project):
    seconds = {"a": 30, "b": 20, "c": 10}
    for name in seconds:
        tests = f"import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_{name}(sandbox, n): pass"
        (project / f"tests/test_{name}.py").write_text(tests)
    of_files = {f"tests/test_{name}.py (shared fixtures)": time for name, time in seconds.items()}
    record(project, of_files | {"tests/test_mixed.py (slow)": 40})

    worker = ran(project, "--tier=usual", "-n3", "--dist=loadgroup", "--no-loadscope-reorder")

    assert worker["test_b[0]"] == worker["test_c[3]"]
    assert len({worker[name] for name in ("test_a[0]", "test_b[0]", "test_slow")}) == 3
