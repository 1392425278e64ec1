"""Real Orbax on two hosts, with an output folder that they share and with one each."""

import json
import sys
from pathlib import Path

import pytest

from tests.agent.hosts import run_on_hosts

pytestmark = pytest.mark.slow

FROM_ALL_HOSTS = ("standard", "replicated", "manager", "no array metadata")


def save(folder, *ways, **variables):
    """What came of each way, by host."""
    hosts = run_on_hosts(2, folder, sys.executable, Path(__file__).with_name("saving.py"), *ways, **variables)
    assert [host.returncode for host in hosts] == [0, 0], [host.stderr for host in hosts]
    return [json.loads(host.stdout.splitlines()[-1]) for host in hosts]


@pytest.fixture(scope="module")
def unshared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return folder, save(folder, *FROM_ALL_HOSTS, "v1", "numpy", "local")


@pytest.mark.parametrize("way", [*FROM_ALL_HOSTS, "v1"])
def test_a_save_that_would_hang_or_lose_shards_raises_on_every_host_with_the_fix(unshared, way):
    folder, hosts = unshared

    for host in hosts:
        assert host[way]["error"].startswith("RuntimeError: Orbax needs one folder for all hosts")
        assert len(host[way]["error"].splitlines()[0]) <= 200
        assert all("kubectl tpu storage create" in text for text in host[way].values())
    assert not list(folder.glob(f"*/output/{way}/**/manifest.ocdbt"))


def test_a_checkpoint_that_process_0_writes_alone_is_saved_and_the_others_warn(unshared):
    folder, (first, second) = unshared

    assert (first["numpy"], second["numpy"]["error"]) == ({"error": None, "notice": None}, None)
    assert "will not be able to restore" in second["numpy"]["notice"]
    assert (folder / "work-0/output/numpy/manifest.ocdbt").exists()


def test_checkpoints_that_are_meant_to_be_local_are_left_alone(unshared):
    _, hosts = unshared

    assert [host["local"] for host in hosts] == [{"error": None, "notice": None}] * 2


def test_with_storage_every_way_works(tmp_path):
    ways = (*FROM_ALL_HOSTS, "v1", "numpy")

    hosts = save(tmp_path, *ways, TPUSYSTEM_OUTPUT_DIR=str(tmp_path / "volume"))

    assert hosts == [{way: {"error": None, "notice": None} for way in ways}] * 2
    assert (tmp_path / "volume/standard/ocdbt.process_1").exists()
