"""The soak's trainer on four hosts: each silent fault gets its finding, and nothing else does."""

import json
import re
from pathlib import Path

import pytest

from benchmarks.soak.findings import trial
from tests.cluster.tenant import until
from tpusystem.model.findings import FindingReason

NAME = "findings"
TRAINER = Path(trial.__file__).with_name("trainer.py")
STARVED_AT = 1 + TRAINER.read_text().splitlines().index("        time.sleep(max(0.4, 12 * step_seconds))")
WORDS = {
    ("jit", "seeds"): r"state\['weights'\]\['\w+'\] and 1 more array, in train_step, are already different",
    ("pmap", "no-pmean"): r"in train_step, differ after launch \d+ \(call \d\)\. The usual cause is grad",
    ("shard_map", "no-pmean"): r"result\[0\]\['velocity'\].* missing pmean",
    ("sharded", "bit-flip"): r"agreed at launch \d+ .* on the chip at \(\d, \d, 0\) of worker 2",
    ("jit", "same-rows"): r"same rows to train_step, in batch, so the real batch size is 8 and not 32",
    ("pmap", "nan"): r"result\[2\]\['loss'\], .* finite at launch 19 .* 20 \(call 20\)\. It began on",
    ("sharded", "nan-without-a-loss"): r"train_step returns NaN in result\[0\]",
    ("jit", "starved"): rf"every host for \d\d% of the time\. .* to next_batch, trainer.py:{STARVED_AT}",
    ("tensor", "healthy"): "",
    ("pmap", "synthetic"): "",
    ("jit", "saves"): "",
}


@pytest.fixture(scope="module")
def held(module_tenant):
    module_tenant.add_pool(trial.SHAPE)
    module_tenant.system(NAME, *trial.SHAPE.split(":"), template=trial.TEMPLATE)
    module_tenant.ready(NAME)
    return module_tenant


@pytest.fixture
def trials(held):
    return trial.Trials(held.sandbox, held.namespace, NAME)


def messages(outcome):
    return " ".join(one.message for one in outcome.status.findings or ())


@pytest.mark.parametrize(
    ("form", "case"),
    [pytest.param(*pair, marks=() if pair in WORDS else pytest.mark.long) for pair in trial.PAIRS],
)
def test_a_trainer_is_told_of_its_fault_and_of_nothing_else(trials, form, case):
    outcome = trials.perform(form, case, worker=2, start="Warm")

    # These run beside other tests, where hosts can really wait for a core. The long tier judges that.
    false_alarms = [one for one in outcome.false_alarms if one != "InputBound" or (form, case) not in WORDS]
    assert (outcome.is_a_miss, false_alarms, outcome.blames_wrongly) == (False, [], False), messages(outcome)
    assert re.search(WORDS.get((form, case), ""), messages(outcome))
    assert "goes without" not in (outcome.status.warning or "")
    assert bool(outcome.status.time.input_wait) == (case == "starved")


@pytest.mark.parametrize("start", ["Fresh", pytest.param("Primed", marks=pytest.mark.long)])
def test_the_attached_user_hears_of_it_once_and_every_view_keeps_it(held, tmp_path, start):
    (tmp_path / "trainer.py").write_text(TRAINER.read_text())
    run = f"told-{start.lower()}"
    flags = "--name", run, *["--primed"] * (start == "Primed")

    done = held.tpu("run", NAME, *flags, "--", "python", "trainer.py", "jit", "seeds", "5", cwd=tmp_path)

    assert done.stderr.count("ReplicasDiffer: The replicas of") == 1
    for view in (("status", run), ("why", run), ("runs", "--all")):
        shown = held.tpu(*view)
        assert "ReplicasDiffer: The replicas of" in shown.stdout + shown.stderr, view
    assert held.wait_for_event(run, "ReplicasDiffer")["count"] == 1


def test_why_and_top_do_not_say_that_all_is_well(held):
    run = held.run(
        NAME, TRAINER.read_text(), command=["python", "main.py", "jit", "same-rows", "0"], start="Warm"
    )
    held.wait(run, lambda status: "findings" in status, kind="tpur")

    why, top = json.loads(held.tpu("why", run, "-o", "json").stdout), held.tpu("top", run).stdout
    held.edit(run, "tpur", cancel=True)

    assert why["message"].startswith("The run moves, but has a finding: SameData.")
    assert [one["reason"] for one in why["findings"]] == ["SameData"]
    assert "SameData: All hosts feed" in top and "All is well" not in top
    assert held.finished(run)["findings"][0]["reason"] == "SameData"


@pytest.mark.parametrize("steps", ["0", "25"], ids=["while it runs", "after it has exited 0"])
def test_a_finding_ends_the_run_that_asks_for_that(held, steps):
    command = ["python", "main.py", "jit", "nan", steps]
    spec = {"start": "Warm", "failOnFindings": ["NotFinite"], "maxRestarts": 3}

    status = held.finished(held.run(NAME, TRAINER.read_text(), command=command, **spec))

    assert (status["phase"], status["reason"], status["attempt"]) == ("Failed", "NotFinite", 1)
    assert "No host had it before the others" in status["message"] and "warning" not in status


def test_the_weights_are_the_same_bit_for_bit_with_findings_off(held, trials):
    off = trials.perform("sharded", "seeds", start="Warm", ignore_findings=list(FindingReason))
    on = trials.perform("sharded", "seeds", start="Warm")

    def weights(outcome):
        return until(lambda: re.findall(r"weights (\w{64})", held.tpu("logs", outcome.run).stdout))

    assert (bool(off.status.findings), bool(on.status.findings)) == (False, True)
    assert weights(on) == weights(off)
