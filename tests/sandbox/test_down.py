"""`down` must end what the sandbox started and remove what it made, and nothing else."""

import subprocess
from pathlib import Path

import psutil
import pytest

from tests.cluster.tenant import until
from tpusystem_sandbox.daemons import Daemons
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.network import Network, claim_network
from tpusystem_sandbox.sandbox import Sandbox


def created(root):
    folder = SandboxFolder(root)
    folder.create(Network(16), Path("unused"))
    return folder


def test_a_folder_goes_only_if_the_sandbox_made_it(tmp_path):
    Sandbox(created(tmp_path / "new").root).down()
    Sandbox(created(tmp_path).root).down()

    assert list(tmp_path.iterdir()) == []


def test_files_put_beside_the_sandbox_stay(tmp_path):
    root = created(tmp_path / "new").root
    (root / "notes").touch()

    Sandbox(root).down()

    assert list(root.iterdir()) == [root / "notes"]


def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "logs").mkdir()

    with pytest.raises(SandboxError, match="is not empty"):
        created(tmp_path)
    with pytest.raises(SandboxError, match="There is no sandbox"):
        Sandbox(tmp_path)


def test_a_daemon_ends_with_its_descendants(tmp_path):
    daemons = Daemons(created(tmp_path))
    daemons.start("kubelet", ["sh", "-c", "sleep 1000 & wait"])
    parent = psutil.Process(daemons.pid("kubelet"))
    [child] = until(parent.children)

    Sandbox(tmp_path).down()

    assert not parent.is_running()
    until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_a_stranger_with_a_dead_daemons_id_is_spared(tmp_path):
    folder = created(tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (folder.pids / "etcd").write_text(f"{stranger.pid} another-boot/1")

        Sandbox(tmp_path).down()

    assert stranger.returncode == 0


def test_a_daemon_that_exits_fails_the_wait_with_its_last_line(tmp_path):
    daemons = Daemons(created(tmp_path))
    daemons.start("etcd", ["sh", "-c", "echo starting; echo disk full"])

    with pytest.raises(SandboxError, match="etcd exited: disk full"):
        daemons.wait_for("nothing", lambda: False, needs=["etcd"])
    daemons.stop("etcd")


def test_a_claimed_network_is_not_given_out_again(monkeypatch):
    monkeypatch.setattr("random.SystemRandom.sample", lambda _, numbers, count: list(numbers))
    first, first_claim = claim_network()
    with first_claim:
        second, second_claim = claim_network()
        second_claim.close()

    assert first != second
