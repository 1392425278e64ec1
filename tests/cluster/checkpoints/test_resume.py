"""`resume` and `rerun` as people use them, with a shell script for a trainer."""

import pytest

# It fails until its code is mended, and counts in its output folder how often it has been started.
SCRIPT = """
echo started >> $TPUSYSTEM_OUTPUT_DIR/starts
echo $TPUSYSTEM_RUN_NAME $(wc -l < $TPUSYSTEM_OUTPUT_DIR/starts) $(ls $TPUSYSTEM_LOCAL_CHECKPOINT_DIR)
touch $TPUSYSTEM_LOCAL_CHECKPOINT_DIR/kept
exit {}
"""


@pytest.mark.parametrize("has_storage", [True, False], ids=["storage", "on the pod"])
def test_a_failed_run_goes_on_with_its_name_its_folder_and_its_code_or_new_code(
    tenant, tmp_path, has_storage
):
    def tpu(*words):
        done = tenant.tpu(*words, check=False, cwd=code)
        return done.returncode, done.stdout.strip(), done.stderr

    def successor_of(name):
        return tenant.status(name, "tpur")["resumedBy"]["name"]

    if has_storage:
        tenant.add_storage()
    tenant.add_pool("v5e:2x2")
    (code := tmp_path / "code").mkdir()
    tenant.tpu("init", "demo", "--accelerator=v5e", "--topology=2x2", "--local-checkpoints=64Mi")
    [volume] = (one for one in tenant.pods("demo")[0]["spec"]["volumes"] if "checkpoints" in one["name"])
    assert volume["emptyDir"] == {"medium": "Memory", "sizeLimit": "64Mi"}
    (code / "train.sh").write_text(SCRIPT.format(3))
    first = tpu("run", "demo", "--name=train", "--max-restarts=1", "--", "sh", "train.sh")
    assert first[:2] == (3, "train 1 jax-init-info.txt\ntrain 2 jax-init-info.txt kept")
    (code / "train.sh").write_text(SCRIPT.format(0))

    assert tpu("resume", "train")[:2] == (3, "train 3 jax-init-info.txt\ntrain 4 jax-init-info.txt kept")
    refused, second = tpu("resume", "train"), successor_of("train")
    assert refused[0] == 1 and f"kubectl tpu resume {second}" in refused[2]
    assert tpu("resume", second, "--new-code")[:2] == (0, "train 5 jax-init-info.txt")

    tenant.tpu("cp", f"{successor_of(second)}:starts", tmp_path)
    assert (tmp_path / "starts").read_text() == "started\n" * 5
    _, printed, said = tpu("rerun", successor_of(second))
    assert printed.endswith(" 1 jax-init-info.txt") and not printed.startswith("train ")
    assert "starts from nothing" in said
