"""The chips' metrics come from a stand-in for libtpu, and the rest from real processes."""

import asyncio
import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.cluster.tenant import PATIENCE, until
from tpusystem.model import environment, wire
from tpusystem.model.records import Usage
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.usage import measurement

MIB = 1 << 20
SDK = """
import json, os, pathlib, sys, time, types
seen = {**os.environ, "pid": os.getpid(), "hooked": "tpusystem_agent.injected.hooks" in sys.modules}
pathlib.Path(__file__).with_name("seen").write_text(json.dumps(seen))
print("libtpu has words of its own", end="")

def get_metric(name):
    if METRICS[name] == "hang":
        pathlib.Path(__file__).with_name("hangs").touch()
        while True:
            pass
    return types.SimpleNamespace(data=lambda: METRICS[name])

tpumonitoring = types.SimpleNamespace(get_metric=get_metric)
"""
HBM = {"hbm_capacity_total": ["1000", "2000"], "hbm_capacity_usage": ["100", "700"]}
LOADERS = """
import os, sys
data = b"x" * (64 << 20)
for _ in range(3):
    if not os.fork():
        sys.stdin.read()
        os._exit(0)
print(flush=True)
sys.stdin.read()
for _ in range(3):
    os.wait()
"""


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    monkeypatch.setenv(wire.CPU_DEVICES, "1")
    monkeypatch.setattr(measurement, "_WINDOW_SECONDS", 0.01)
    # Only the test of a hang is about the deadline.
    monkeypatch.setattr(measurement, "_DEADLINE_SECONDS", PATIENCE)


@pytest.fixture
def libtpu(tmp_path, monkeypatch):
    """Installs the stand-in, and returns a function that says what its process saw."""
    folder = tmp_path / "libtpu"

    def seen():
        return json.loads((folder / "seen").read_text())

    def install(metrics, more=""):
        folder.mkdir()
        (folder / "__init__.py").touch()
        (folder / "sdk.py").write_text(f"METRICS = {metrics!r}\n{SDK}{more}")
        monkeypatch.setenv("PYTHONPATH", variables.python_path([tmp_path]))
        for name in (wire.CPU_DEVICES, environment.SIMULATED_CHIPS):
            monkeypatch.delenv(name, raising=False)
        return seen

    yield install
    if (folder / "seen").exists():
        # In the agent, `Children` does this.
        os.waitpid(seen()["pid"], 0)


@pytest.fixture
def loaders():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LOADERS], **pipes) as process:
        process.stdout.readline()
        yield lambda: family(process.pid)


def family(pid):
    root = psutil.Process(pid)
    return [Process(each.pid, 0, False) for each in [root, *root.children(recursive=True)]]


def measure(processes=list):
    return asyncio.run(measurement.measure(processes))


def test_pages_that_loaders_share_count_once(loaders):
    assert 64 * MIB < measure(loaders).memory_bytes < 100 * MIB


def test_huge_processes_are_not_walked(loaders, tmp_path, monkeypatch):
    monkeypatch.setattr(measurement, "_MOST_BYTES_TO_WALK", MIB)
    monkeypatch.setattr(measurement, "_CGROUPS", tmp_path)
    assert measure(lambda: loaders()[:1]).memory_bytes > 64 * MIB
    assert measure(loaders).memory_bytes is None

    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.stat").write_text("total_cache 900\ntotal_rss 50\ntotal_shmem 7\n")
    assert measure(loaders).memory_bytes == 57


@pytest.mark.parametrize("work", [":", "/bin/true"], ids=["its own", "short-lived children's"])
def test_cpu_is_that_of_the_window(monkeypatch, work):
    monkeypatch.setattr(measurement, "_WINDOW_SECONDS", 0.2)
    with subprocess.Popen(["sh", "-c", f"while :; do {work}; done"]) as shell:
        try:
            only_the_shell = [Process(shell.pid, 0, False)]
            # On a busy machine, a window can pass in which the shell never runs.
            until(lambda: 0 < measure(lambda: only_the_shell).cpu_cores < 1.5)
            psutil.Process(shell.pid).suspend()
            until(lambda: psutil.Process(shell.pid).status() == psutil.STATUS_STOPPED)
            assert measure(lambda: only_the_shell).cpu_cores == 0
        finally:
            shell.kill()


@pytest.mark.parametrize("processes", [list, lambda: [Process(2**30, 0, False)], lambda: 1 / 0])
def test_what_cannot_be_read_is_absent(processes):
    assert measure(processes) == Usage()


def test_the_fullest_device_and_the_mean_duty_cycle_come_from_a_plain_offline_process(libtpu, monkeypatch):
    seen = libtpu(HBM | {"duty_cycle_pct": ["0.00", "45.00"]})
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "")
    monkeypatch.setenv("NO_GCE_CHECK", "")

    assert measure() == Usage(hbm_bytes=700, hbm_limit_bytes=2000, duty_cycle_percent=22.5)
    wanted = {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true", "TPU_LOG_DIR": "disabled", "hooked": False}
    assert wanted.items() <= seen().items()


@pytest.mark.parametrize(
    ("metrics", "more", "expected"),
    [
        ({"duty_cycle_pct": ["0.00"]}, "", Usage(duty_cycle_percent=0)),
        ({"hbm_capacity_total": [], "hbm_capacity_usage": ["N/A"], "duty_cycle_pct": ["nan"]}, "", Usage()),
        ({"hbm_capacity_total": ["0"], "hbm_capacity_usage": ["0"], "duty_cycle_pct": ["0"]}, "", Usage()),
        (HBM, "os.abort()", Usage()),
        (HBM, "monitoring = tpumonitoring; del tpumonitoring", Usage(hbm_bytes=700, hbm_limit_bytes=2000)),
    ],
    ids=["only one", "no numbers", "chips not open", "crash", "early release"],
)
def test_libtpu_gives_what_it_can(libtpu, metrics, more, expected):
    libtpu(metrics, more)

    assert measure() == expected


def test_a_reader_that_hangs_is_not_counted_and_is_killed_at_the_deadline(libtpu, tmp_path, monkeypatch):
    class HangingReader(measurement.ChipMetricsReader):
        """The deadline counts from the hang, however long the process takes to start."""

        def __init__(self):
            super().__init__()
            until((tmp_path / "libtpu" / "hangs").exists)

    seen = libtpu(HBM | {"duty_cycle_pct": "hang"})
    monkeypatch.setattr(measurement, "_DEADLINE_SECONDS", 1)
    monkeypatch.setattr(measurement, "ChipMetricsReader", HangingReader)
    others = set(family(os.getpid()))

    measured = measure(lambda: list(set(family(os.getpid())) - others))

    assert measured == Usage(hbm_bytes=700, hbm_limit_bytes=2000)
    until(lambda: psutil.Process(seen()["pid"]).status() == psutil.STATUS_ZOMBIE)


def test_simulated_chips_are_not_asked(libtpu, monkeypatch):
    seen = libtpu(HBM)
    monkeypatch.setenv(wire.CPU_DEVICES, "1")

    assert measure() == Usage()
    with pytest.raises(FileNotFoundError):
        seen()
