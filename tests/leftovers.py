"""A pytest plugin that fails the run if a process that it started outlives the last test."""

import os
import time
import uuid
from contextlib import suppress

import psutil
import pytest

# Unlike its parentage, a daemon keeps its environment when its starter exits.
MARK = "TPUSYSTEM_TEST_RUN"


def pytest_addoption(parser):
    parser.addini("leftover_seconds", "how long processes may take to end after the last test", default="10")


@pytest.fixture(scope="session", autouse=True)
def nothing_is_left_running(pytestconfig):
    """Set up before every other fixture, and so torn down after them all."""
    os.environ[MARK] = run = uuid.uuid4().hex
    # A process keeps its children across exec, as in `tee log & exec pytest`.
    earlier = set(psutil.Process().children(recursive=True))
    yield
    deadline = time.monotonic() + float(pytestconfig.getini("leftover_seconds"))
    while (left := _started_by(run) - earlier) and time.monotonic() < deadline:
        time.sleep(0.1)
    lines = []
    for process in left:
        with suppress(psutil.NoSuchProcess):
            lines.append(_describe(process))
            process.kill()
    if lines:
        pytest.fail("\n".join(["The tests left these processes behind:", *lines]), pytrace=False)


def _started_by(run):
    marked = {each for each in psutil.process_iter() if _mark_of(each) == run}
    return marked | set(psutil.Process().children(recursive=True))


def _mark_of(process):
    with suppress(psutil.Error):
        return process.environ().get(MARK)
    return None


def _describe(process):
    if process.status() == psutil.STATUS_ZOMBIE:
        return f"{process.pid} {process.name()}, which ended but was never waited for"
    # pytest keeps this variable up to date, so a child's copy names the test that started it.
    test = process.environ().get("PYTEST_CURRENT_TEST", "an unknown test")
    return f"{process.pid} {' '.join(process.cmdline())[:200]}, from {test}"
