"""Orbax's own side of the file protocol, on two hosts."""

import itertools
import shutil
import sys
from pathlib import Path

import pytest

from tests.agent.hosts import run_on_hosts

pytestmark = pytest.mark.slow


def test_a_run_goes_on_from_its_memory_from_a_peers_and_from_the_backup(tmp_path):
    memory, attempts = tmp_path / "memory", itertools.count()

    def attempt(until, ending):
        command = sys.executable, Path(__file__).with_name("multi_tier_trainer.py"), str(until), ending
        places = {"MEMORY": str(memory), "TPUSYSTEM_OUTPUT_DIR": str(tmp_path / "output")}
        hosts = run_on_hosts(2, tmp_path / f"attempt-{next(attempts)}", *command, **places)
        assert [host.returncode for host in hosts] == [0, 0], [host.stderr[-2000:] for host in hosts]
        [restored] = {host.stdout.split()[-1] for host in hosts}
        return int(restored), next(line for line in hosts[0].stderr.splitlines() if "the replicator" in line)

    assert attempt(4, "killed")[0] == 0
    assert sorted(path.name for path in memory.glob("0/[0-9]")) == ["3", "4"]

    shutil.rmtree(memory / "0")
    step, said = attempt(6, "ends")
    assert step == 4 and said.endswith("from memory, which 1 of 2 hosts get from a peer.")

    shutil.rmtree(memory / "0")
    next(path for path in memory.glob("1/6/state/**/d/*") if path.is_file()).write_bytes(b"torn")
    step, said = attempt(6, "ends")
    assert step == 6 and "from storage" in said
