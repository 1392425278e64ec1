"""What `--download` and `cp` bring is what that run wrote, and all of it, or the command fails."""

import random
import signal
import subprocess

import pytest

from tests.cluster.results.outputs import WRITER, digests_in, digests_written_by
from tests.cluster.tenant import Tenant, until

TO_OUTPUT = 'echo $0 > "$TPUSYSTEM_OUTPUT_DIR/results.json"'


@pytest.fixture(scope="module")
def owner(sandbox):
    with Tenant(sandbox) as tenant:
        tenant.add_pool("v5e:2x4")
        tenant.system("demo")
        yield tenant


@pytest.fixture
def tenant(owner):
    yield owner
    owner.kubectl("delete", "tpuruns", "--all")


@pytest.fixture
def run(tenant, tmp_path):
    (tmp_path / "write.py").write_text(WRITER)

    def run(flags, *command, check=True):
        return tenant.tpu("run", "demo", *flags.split(), "--", *command, cwd=tmp_path, check=check)

    return run


@pytest.mark.parametrize(
    ("flags", "script", "path"),
    [
        ("", TO_OUTPUT, "results.json"),
        pytest.param("", "echo $0 > results.json", "results.json", marks=pytest.mark.long),
        pytest.param(
            "--no-files --working-dir=/tmp", "echo $0 > results.json", "results.json", marks=pytest.mark.long
        ),
        ("", "echo $0 > /tmp/results.json", "/tmp/results.json"),
    ],
)
def test_each_run_downloads_its_own_result_and_a_crash_none(run, tmp_path, flags, script, path):
    results, flags = [], f"{flags} --download={path}"
    for number in "12":
        run(flags, "sh", "-c", script, number)
        results.append((tmp_path / "results.json").read_text())
    crashed = run(flags, "false", check=False)

    assert results == ["1\n", "2\n"]
    assert "Downloaded" not in crashed.stderr and "was there before it started" in crashed.stderr


def test_a_sweep_downloads_every_result_and_a_gap_fails_it(tenant, run, tmp_path):
    # Too large to be kept in the run, and the same on both workers.
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(100_000))
    script = "[ $0 = 3 ] || { echo $0; cat noise; } > results.json"

    swept = run(
        "--name=s --sweep=n=0..7 --ttl=0 --download=results.json", "sh", "-c", script, "{n}", check=False
    )

    firsts = sorted(path.read_bytes().split()[0] for path in tmp_path.glob("s-*/results.json"))
    assert (firsts, swept.returncode) == ([b"0", b"1", b"2", b"4", b"5", b"6", b"7"], 1)
    assert "The downloads of 1 of 8 runs are incomplete" in swept.stderr
    until(lambda: len(tenant.list("tpuruns")) == 1, lambda: tenant.kubectl("get", "tpur", "-oyaml").stdout)
    assert (
        tenant.tpu("cp", "-l", "tpusystem.dev/sweep=s", ":results.json", tmp_path, check=False).returncode
        == 1
    )


def test_shutdown_and_init_refuse_to_destroy_outputs_until_told_to(tenant, run, tmp_path):
    run("--name=large", "python", "write.py", "100000", "exit")
    run("--name=small", "python", "write.py", "100", "exit")
    pods = tenant.pod_uids("demo")

    edits = ("init demo --python=python", "init demo --local-checkpoints=1Gi", "init demo --release")
    for words in ("shutdown demo", *edits):
        refused = tenant.tpu(*words.split(), check=False)
        assert "TPUSystem demo was not" in refused.stderr
        assert refused.returncode == 1 and "nobody has fetched, from large. " in refused.stderr
    tenant.tpu("init", "demo")
    assert tenant.pod_uids("demo") == pods and "large" in tenant.tpu("status", "demo").stdout

    tenant.tpu("shutdown", "demo", "--discard")

    assert "on workers 0-1" in tenant.wait_for_event("large", "OutputsLost")["message"]
    assert tenant.tpu("cp", "large:", tmp_path / "large", check=False).returncode == 1
    tenant.tpu("cp", "small:", tmp_path / "small")
    assert digests_in(tmp_path / "small") == digests_written_by("small", 100)
    tenant.tpu("init", "demo")


def test_a_manifests_edit_waits_for_outputs_unless_a_client_discards_them(tenant, run, tmp_path):
    script = "[ $TPUSYSTEM_PROCESS_INDEX = 1 ] || head -c 100000 /dev/urandom > $TPUSYSTEM_OUTPUT_DIR/weights"
    run("--name=kept", "sh", "-c", script)
    pods = tenant.pod_uids("demo")

    tenant.edit("demo", python="python")

    tenant.wait("demo", lambda status: "The edit waits." in status["heldOutputs"].get("message", ""))
    assert "The edit waits." in tenant.tpu("why", "demo").stdout
    # The pods must stay until the other worker has said that it has no files.
    tenant.tpu("cp", "kept:", tmp_path / "kept")
    assert (tmp_path / "kept/weights").stat().st_size == 100_000
    run("--name=unwanted", "python", "write.py", "100000", "exit")
    assert not tenant.pod_uids("demo") & pods

    tenant.tpu("init", "demo", "--python=python3", "--discard")

    assert "unwanted" in tenant.wait_for_event("unwanted", "OutputsLost")["message"]


def test_a_forced_shutdown_waits_for_what_the_run_saves_as_it_stops(tenant, run, tmp_path):
    script = (
        'trap "head -c 100000 /dev/urandom > $TPUSYSTEM_OUTPUT_DIR/$TPUSYSTEM_RANK" TERM; echo up; sleep 3600'
    )
    run("--name=saving -d", "sh", "-c", script)
    tenant.wait_for_output("demo", "[saving/1] up", 2)

    stopped = tenant.tpu("shutdown", "demo", "--force", check=False)
    tenant.tpu("cp", "saving:", tmp_path / "saved")

    assert stopped.returncode == 1 and "The shutdown waits." in stopped.stderr
    assert [path.stat().st_size for path in (tmp_path / "saved").iterdir()] == [100_000] * 2
    tenant.wait("demo", lambda status: status["phase"] == "Shutdown")
    tenant.tpu("init", "demo")


def test_workers_own_versions_of_a_file_are_named_and_held(tenant, run, tmp_path):
    script = "cd $TPUSYSTEM_OUTPUT_DIR; mkdir step_5; ln -s $PWD/step_5 latest"
    script += "; head -c 100000 /dev/urandom > step_5/w"
    run("--name=own", "sh", "-c", script)

    joined = tenant.tpu("cp", "own:", tmp_path / "joined")

    assert str((tmp_path / "joined/latest").readlink()) == "step_5"
    assert "one worker's step_5/w" in joined.stderr
    tenant.wait("own", lambda status: status["heldOutputs"]["bytes"] == 100_000, "tpur")
    tenant.tpu("cp", "own:", tmp_path / "apart", "--workers=all")
    assert len({path.read_bytes() for path in tmp_path.glob("apart/*/latest/w")}) == 2
    assert "heldOutputs" not in tenant.status("own", "tpur")


def test_a_copy_that_is_terminated_leaves_nothing_and_counts_as_no_fetch(tenant, run, tmp_path):
    run("--name=huge", "sh", "-c", "truncate -s 8G $TPUSYSTEM_OUTPUT_DIR/model")
    (folder := tmp_path / "copy").mkdir()

    with subprocess.Popen(
        tenant.tpu_command("cp", "huge:model", folder), env=tenant.sandbox.environment()
    ) as cp:
        until(lambda: any(folder.iterdir()))
        cp.terminate()

    assert (cp.returncode, list(folder.iterdir())) == (128 + signal.SIGTERM, [])
    assert tenant.status("huge", "tpur")["heldOutputs"]["bytes"] == 16 << 30


def test_with_storage_workers_files_are_joined_also_after_the_system_is_gone(sandbox, tmp_path):
    script = "mkdir preds; echo > preds/part-$TPUSYSTEM_RANK"
    script += "; cd $TPUSYSTEM_OUTPUT_DIR; mkdir -p preds; echo > preds/all"
    flags = "--rm --name=parts --accelerator=v5e --topology=2x4 --download=preds"
    (tmp_path / "code.py").touch()
    with Tenant(sandbox) as tenant:
        tenant.add_storage()
        tenant.add_pool("v5e:2x4")

        tenant.tpu("run", *flags.split(), "--", "sh", "-c", script, cwd=tmp_path)
        until(lambda: not tenant.list("pods"))
        tenant.tpu("cp", "parts:preds", tmp_path / "later")

    for folder in ("preds", "later"):
        assert sorted(path.name for path in (tmp_path / folder).iterdir()) == ["all", "part-0", "part-1"]
