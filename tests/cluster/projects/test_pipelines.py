"""`--after` as people use it."""

import pytest

from tests.cluster.tenant import until
from tests.environments import ROOT

WRITES = 'echo "$0" > $TPUSYSTEM_OUTPUT_DIR/result; test "$0" != bad'
READS = "cat $(TPUSYSTEM_INPUT_DIR)/*/result"


@pytest.fixture
def tpu(tenant, tmp_path):
    return lambda *words, **options: tenant.tpu(*words, cwd=tmp_path, **options)


def start(tenant, has_storage=True):
    if has_storage:
        tenant.add_storage()
    tenant.add_pool("v5e:2x2")
    tenant.system("demo", topology="2x2")
    tenant.ready("demo")


@pytest.mark.parametrize("has_storage", [True, False], ids=["storage", "on the pod"])
def test_a_run_follows_a_whole_sweep_and_manifests_follow_each_other(tenant, tpu, has_storage):
    start(tenant, has_storage)
    tpu(
        "run",
        "demo",
        "-d",
        "--name=fit",
        "--sweep=seed=0..6",
        "--after=gate",
        "--",
        "true",
        "{seed}",
        check=False,
    )
    assert not tenant.list("tpur")
    tenant.run("demo", name="gate", command=["true"], after=["evaluate"])
    tpu(
        "run",
        "demo",
        "-d",
        "--name=fit",
        "--sweep=seed=0..6",
        "--after=gate",
        "--",
        "sh",
        "-c",
        WRITES,
        "{seed}",
    )
    tpu("run", "demo", "-d", "--name=best", "--after=fit", "--", "sh", "-c", READS)

    tenant.kubectl("apply", "-f", ROOT / "examples" / "pipeline.yaml")

    assert tpu("logs", "-f", "best").stdout.split() == list("0123456")
    assert tpu("logs", "evaluate").stdout == "ready\n"


def test_after_a_failure_the_pipeline_goes_on_as_its_messages_say(tenant, tpu):
    start(tenant)
    script = "test -e $TPUSYSTEM_OUTPUT_DIR/result || { echo kept > $TPUSYSTEM_OUTPUT_DIR/result; exit 3; }"
    tpu("run", "demo", "-d", "--name=train", "--", "sh", "-c", script)

    failed = tpu(
        "run",
        "demo",
        "--name=eval",
        "--after=train",
        "--",
        "cat",
        "$(TPUSYSTEM_INPUT_DIR)/train/result",
        check=False,
    )
    assert failed.returncode == 1 and "after train, which has failed" in failed.stderr
    assert "`kubectl tpu resume train`, and then `kubectl tpu resume eval`" in failed.stderr
    last = tpu(
        "run", "demo", "--name=last", "--after=eval", "--serve=8000", "--", "echo", "reached", check=False
    )
    assert "Once that has been resumed: `kubectl tpu resume last`" in last.stderr
    until(lambda: "last" not in tenant.kubectl("get", "services").stdout)

    tpu("resume", "train")
    assert tpu("resume", "eval").stdout == "kept\n"
    assert tpu("resume", "last").stdout == "reached\n"
