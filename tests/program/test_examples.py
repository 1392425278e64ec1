"""The example programs on two bare JAX processes."""

import re
import signal

import pytest

from tests.program.launch import ROOT, launched, outputs

pytestmark = pytest.mark.slow

ORIGINS = [[0, 0, 2, 0], [0, 0, 0, 0]]
TRAIN = [ROOT / "examples" / "train" / "train.py", "--steps", 40]


def train(folder, *flags):
    with launched(folder, [*TRAIN, *flags], "2x4", ORIGINS) as processes:
        return outputs(folder, processes)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return train(tmp_path_factory.mktemp("train"))


def test_the_loss_falls_and_only_process_0_prints_it(uninterrupted):
    first, second = uninterrupted
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", first)]

    assert losses[-1] < losses[0] / 2
    assert re.fullmatch("weights sha256 [0-9a-f]{64}", first.splitlines()[-1])
    assert "loss" not in second


def test_a_run_that_is_preempted_and_resumed_ends_with_the_same_weights(tmp_path, uninterrupted):
    flags = ["--checkpoint-dir", tmp_path / "checkpoints", "--checkpoint-every", 1000]
    with launched(tmp_path, [*TRAIN, *flags, "--step-seconds", 0.5], "2x4", ORIGINS) as processes:
        for line in processes[0].stdout:
            if line.startswith("step 1 "):
                processes[1].send_signal(signal.SIGTERM)
                break
        assert [process.wait() for process in processes] == [143, 143]
    [step] = re.findall(r"saved step (\d+) .* after SIGTERM", (tmp_path / "stderr-0").read_text())
    assert (tmp_path / "checkpoints" / "trial" / step).is_dir()

    resumed = train(tmp_path, *flags)[0].splitlines()

    assert next(line for line in resumed if " loss " in line).startswith(f"step {int(step) + 1} loss")
    assert resumed[-1] == uninterrupted[0].splitlines()[-1]


def test_a_script_that_knows_nothing_of_us_sums_over_all_devices(tmp_path):
    def slurm(rank):
        # Without a chip, these are what JAX's own detection finds before it tries the cloud.
        return {
            "SLURM_JOB_ID": "1",
            "SLURM_STEP_NODELIST": "127.0.0.1",
            "SLURM_NTASKS": "2",
            "SLURM_PROCID": str(rank),
            "SLURM_LOCALID": "0",
        }

    script = ROOT / "examples" / "unmodified" / "all_reduce.py"
    with launched(tmp_path, [script], "2x4", ORIGINS, extra_env=slurm) as processes:
        printed = outputs(tmp_path, processes)

    for rank, text in enumerate(printed):
        assert f"process {rank} of 2: the sum over 8 devices is 36" in text
