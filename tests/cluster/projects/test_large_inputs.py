"""Uploads past 64 MiB, and the caches that lie in storage."""

import hashlib
import random
from contextlib import contextmanager

import pytest

import tpusystem
from tests.package_index import PackageIndex
from tests.uv_projects import Project
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.large_files import BLOCK_BYTES


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (code := tmp_path / "code").mkdir()
    (code / "weights").write_bytes(random.Random(0).randbytes(4 * BLOCK_BYTES + 5))
    return code


def start(tenant):
    tenant.add_pool("v5e:2x4:4")
    tenant.system("demo", topology="2x4", chipsPerHost=4)
    tenant.ready("demo")


def digests(tenant, folder, *words, then="true"):
    command = "sh", "-c", f"sha256sum weights; {then}"
    done = tenant.tpu("run", "demo", "--workers=all", *words, "--", *command, cwd=folder, check=False)
    return [line.split()[1] for line in done.stdout.splitlines()], done.stderr


def own(folder):
    return [hashlib.sha256((folder / "weights").read_bytes()).hexdigest()] * 2


def test_it_is_sent_once_goes_on_after_a_cut_and_is_what_was_sent_whatever_runs_do_to_it(tenant, folder):
    @contextmanager
    def cut_short(sentence):
        def progress(done, _):
            if sentence and done > 2 * BLOCK_BYTES:
                tenant.wait("demo", lambda _: len(list(blocks.glob("?" * 64))) == 2)
                raise KeyboardInterrupt

        yield progress

    blocks = tenant.add_storage() / "_uploads"
    start(tenant)
    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as client:
        client.runs.upload_bar = cut_short
        with pytest.raises(KeyboardInterrupt):
            client.run("demo", "true", directory=folder)
    assert not tenant.list("tpur")

    seen, said = digests(tenant, folder, "--name=first", then="echo spoilt >> weights")
    assert seen == own(folder) and "Sending 32.0 MiB to storage, for weights." in said
    assert digests(tenant, folder) == (own(folder), "")

    with (folder / "weights").open("r+b") as file:
        file.write(b"edited")
    seen, said = digests(tenant, folder)
    assert seen == own(folder) and "Sending 16.0 MiB" in said

    for block in blocks.iterdir():
        block.write_bytes(b"damaged")
    refused = tenant.tpu("rerun", "first", check=False)
    assert refused.returncode == 1 and not refused.stdout and "rerun --new-code" in refused.stderr


def test_it_needs_storage_and_no_running_pod(tenant, folder):
    tenant.add_pool("v5e:2x2")
    words = "run", "--rm", "--accelerator=v5e", "--topology=2x2", "--", "sha256sum", "weights"
    refused = tenant.tpu(*words, cwd=folder, check=False)
    assert "over the limit of 64 MiB" in refused.stderr and "storage create" in refused.stderr

    tenant.add_storage()

    assert tenant.tpu(*words, cwd=folder).stdout.split()[0] == own(folder)[0]


def test_a_session_says_that_it_cannot_take_one(tenant, folder):
    start(tenant)
    with (
        tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as client,
        pytest.raises(InvalidSpec, match="Only a run can have more"),
    ):
        client.session("demo", directory=folder)


def test_one_host_downloads_for_all_and_for_the_pods_that_come_later(tenant, tmp_path):
    def run():
        hub = "os.path.expanduser('~/.cache/huggingface/hub')"
        program = f"import first, os; print(first.VERSION, *os.listdir({hub}))"
        return tenant.tpu(
            "run", "demo", "--workers=all", "--", "uv", "run", "python", "-c", program, cwd=project.folder
        )

    tenant.add_storage()
    start(tenant)
    with PackageIndex(tmp_path / "index") as index:
        index.add("first")
        project = Project(tmp_path / "project", index)
        project.declare("first")
        project.uv("lock")
        assert sorted(run().stdout.splitlines()) == ["[0] 1.0", "[1] 1.0"]
        tenant.tpu("exec", "demo", "--", "sh", "-c", "touch ~/.cache/huggingface/hub/model")

        tenant.tpu("shutdown", "demo")
        tenant.tpu("init", "demo")

        assert sorted(run().stdout.splitlines()) == ["[0] 1.0 model", "[1] 1.0 model"]
        assert index.downloads == ["first"]
