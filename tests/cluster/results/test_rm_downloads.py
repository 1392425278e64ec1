"""`run --rm --download` removes its system only when all that was asked for has come."""

import pytest

from tests.cluster.tenant import Tenant


@pytest.fixture
def tenant(sandbox):
    with Tenant(sandbox) as tenant:
        tenant.add_pool("v5e:2x4")
        yield tenant


def run(tenant, folder, path, script):
    (folder / "code.py").touch()
    flags = f"--rm --name=once --accelerator=v5e --topology=2x4 --download={path}"
    return tenant.tpu("run", *flags.split(), "--", "sh", "-c", script, cwd=folder, check=False)


def test_it_stays_for_another_workers_version_of_a_file(tenant, tmp_path):
    ended = run(tenant, tmp_path, "preds", "mkdir preds; head -c 100000 /dev/urandom > preds/shard")

    assert ended.returncode == 1 and "one worker's shard" in ended.stderr, ended.stderr
    tenant.tpu("cp", "once:preds", tmp_path / "apart", "--workers=all")
    assert len({path.read_bytes() for path in tmp_path.glob("apart/*/preds/shard")}) == 2


def test_a_linked_file_comes_and_it_stays_for_a_link_that_was_left_out(tenant, tmp_path):
    script = "mkdir steps; echo 1 > steps/w; ln -s $PWD/steps/w $PWD/steps $TPUSYSTEM_OUTPUT_DIR"

    ended = run(tenant, tmp_path, ".", f"{script}; cd $TPUSYSTEM_OUTPUT_DIR; mv steps all")

    assert ended.returncode == 1 and "`kubectl tpu cp once:all FOLDER`" in ended.stderr, ended.stderr
    tenant.tpu("cp", "once:all", tmp_path)
    assert [(tmp_path / name).read_text() for name in ("w", "steps/w", "all/w")] == ["1\n"] * 3
