"""Four scripted hosts of two devices each."""

import base64
from dataclasses import replace

import pytest

from tests.operator.simulation.records import report_records, stepping, training, waiting
from tpusystem.model import observations as seen
from tpusystem.model.observations import AccusationKind, Checksum, Observations, Sample
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem.model.training import SavedCheckpoint, Training

NAMES = {key: seen.pack_names("w['a']\nw['b']") for key in ("f1", "s1")}
DETAILS = {
    value: base64.b64encode(b"aa" + value[:2].encode()).decode() for value in ("good", "bad", "0x", "1x")
}


def observe(world, of_worker):
    for worker in range(4):
        if (observations := of_worker(worker)) is not None:
            world.agent(worker).running.update_report(observations=observations)
    return world.settle().after(20)


def sampled(*calls):
    """Each call is its checksums, and its launch ten times its number."""
    samples = (Sample("k", "step", at, 10 * at, seen.pack_checksums(one)) for at, one in enumerate(calls, 1))
    return Observations(tuple(samples), details=DETAILS, names=NAMES, devices=("chip A", "chip B"))


def whole(value="good", arrays="s1"):
    return [Checksum(arrays, "0", value, 0b11)]


def flipped(worker):
    return [Checksum("s1", "0", "good", 0b01), Checksum("s1", "0", "bad", 0b10)] if worker == 2 else whole()


def status(world):
    return world.runs["train"].status


def only_finding(world):
    [finding] = status(world).findings
    return finding


def test_a_flipped_bit_names_the_chip_the_array_and_the_last_sound_checkpoint():
    world = training()
    saves = [SavedCheckpoint(step, 1, step, 1) for step in (5, 18, 25)]
    world.agent(0).running.update_report(training=Training(stored=saves[2], stored_earlier=tuple(saves[:2])))

    finding = only_finding(observe(world, lambda worker: sampled(whole(), whole(), flipped(worker))))

    assert ([one.worker for one in finding.culprits], finding.launch) == ([2], 30)
    for words in ("replicas of w['b'], in step, agreed at launch 20", "on chip B of worker 2", "is step 18."):
        assert words in finding.message


@pytest.mark.parametrize("has_flipped", [False, True])
def test_after_a_flipped_bit_the_next_run_waits_for_the_checks(has_flipped):
    world = observe(training(), lambda w: sampled(whole(), flipped(w) if has_flipped else whole()))
    epoch = world.status().epoch

    world.submit("next").settle().exit_programs(0).settle()

    assert (status(world).phase, world.runs["next"].status.phase) == ("Succeeded", "Running")
    assert world.status().epoch == epoch + 1 + has_flipped
    assert len(world.status().recovery.node_failures or ()) == has_flipped


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        (
            lambda w: [whole("bad" if w == 2 else "good", "f1")],
            "already different in its first call, at launch 10",
        ),
        (lambda w: [whole(), whole(f"{w % 2}x")], "launch 10 (call 1), and differ after launch 20"),
        (lambda w: [whole(), whole("bad" if w == 2 else "good")], "code that only this process runs"),
        (lambda w: [flipped(w)], "They had not been compared before"),
    ],
    ids=["one host's seed", "drift", "one whole host", "one chip that has never agreed"],
)
def test_what_a_program_can_do_blames_no_node(calls, words):
    finding = only_finding(observe(training(), lambda worker: sampled(*calls(worker))))

    assert words in finding.message and "w['b']" in finding.message and not finding.culprits


@pytest.mark.parametrize(("names_come", "words"), [(True, "of w['b']"), (False, "of an array")])
def test_the_finding_waits_a_while_for_the_host_that_has_the_names(names_come, words):
    def drifted(worker):
        return sampled(whole(f"{worker % 2}x"))

    world = observe(training(), lambda worker: replace(drifted(worker), names={}))
    assert not status(world).findings

    observe(world, lambda worker: drifted(worker) if names_come else None).after(40)
    assert words in only_finding(world).message


def test_of_two_replicas_neither_is_blamed():
    def parts(worker, value):
        return [Checksum("s1", f"{worker % 2}-{at}", value if at else "good", 1 << at) for at in range(2)]

    world = observe(training(), lambda w: sampled(parts(w, "good"), parts(w, "bad" if w == 2 else "good")))

    finding = only_finding(world)
    assert "chip B of worker 0" in finding.message and "or chip B of worker 2" in finding.message
    assert not finding.culprits


@pytest.mark.parametrize("leaves_out", ["the call", "the arrays"])
@pytest.mark.parametrize(("others_sample_again", "culprits"), [(True, [2]), (False, [])])
def test_hosts_that_sample_less_often_break_a_tie(leaves_out, others_sample_again, culprits):
    def up_to(last, worker):
        values = "good", *["bad" if worker == 2 else "good"] * (last - 1)
        every = sampled(*([Checksum("s1", "0", value, 0b1)] for value in values))
        if worker in (1, 2):
            return every
        rare = [one if one.call in (1, 5) else replace(one, checksums="") for one in every.samples]
        return replace(every, samples=tuple(one for one in rare if one.checksums or leaves_out != "the call"))

    world = observe(training(), lambda worker: up_to(4, worker)).after(60)
    assert not status(world).findings

    observe(world, lambda worker: up_to(5, worker) if others_sample_again else None).after(120)
    finding = only_finding(world)
    assert ([one.worker for one in finding.culprits], finding.launch) == (culprits, 20)
    assert "flipped bit" in finding.message or not culprits


def test_the_verdict_waits_for_hosts_that_are_behind_and_survives_the_operator():
    def calls(worker):
        return whole(), [Checksum("s1", "0", "bad" if worker == 2 else "good", 0b1)]

    world = observe(training(), lambda w: sampled(*calls(w)[: 1 + (w in (1, 2))]))
    assert not status(world).findings

    world.restart_operator()
    assert [one.worker for one in only_finding(observe(world, lambda w: sampled(*calls(w)))).culprits] == [2]


@pytest.mark.parametrize(
    ("place", "content", "words"),
    [
        (
            lambda w: w,
            lambda w, call: 0,
            "All hosts feed the same rows to step, in x, so the real batch size is 16",
        ),
        (lambda w: w, lambda w, call: w % 2, "the real batch size is 32 and not 64"),
        (lambda w: w // 2, lambda w, call: w // 2, None),
        (lambda w: w, lambda w, call: w * (call != 2), None),
    ],
    ids=["all", "each slice", "tensor parallelism", "one padded batch"],
)
def test_same_data(place, content, words):
    def of(w):
        batches = {call: seen.Batch("x", 64, str(place(w)), str(content(w, call))) for call in (1, 2, 3)}
        return Observations(
            tuple(Sample("k", "step", call, call, batch=one) for call, one in batches.items())
        )

    findings = status(observe(training(), of)).findings

    assert words in findings[0].message if words else not findings


@pytest.mark.parametrize(
    ("launch_on", "culprits"),
    [(lambda w: 50, []), (lambda w: 50 + (w != 2), [2]), (lambda w: w == 2 and 50, [2])],
)
def test_a_nan_is_traced_to_a_host_only_if_the_others_were_finite_then(launch_on, culprits):
    world = report_records(training(), [stepping(100)] * 4)

    def of(w):
        return (
            Observations(not_finite=seen.NotFinite("step", "loss", True, at - 1, at))
            if (at := launch_on(w))
            else None
        )

    finding = only_finding(observe(world, of))
    assert ([one.worker for one in finding.culprits], finding.launch) == (culprits, 50)


@pytest.mark.parametrize(
    ("numbers", "counts"),
    [({"loss": "nan"}, True), ({"loss": "inf"}, True), ({"best_loss": "inf", "f1": "nan"}, False)],
)
def test_a_reported_loss_counts_too(numbers, counts):
    world = training()
    world.agent(0).running.update_report(numbers=numbers)

    assert bool(status(world.settle().after(5)).findings) == counts


def test_a_run_that_fails_on_a_nan_gets_no_time_to_save_it_and_no_restart():
    world = training(failOnFindings=["NotFinite"], maxRestarts=3, gracePeriodSeconds=600)
    processes = world.agent(0).running
    stop, graces = processes.stop, []
    processes.stop = lambda grace, *more: (graces.append(grace), stop(grace, *more))

    observe(world, lambda _: Observations(not_finite=seen.NotFinite("step", "loss", True, 1, 2)))

    assert (status(world).phase, status(world).reason, status(world).attempt) == ("Failed", "NotFinite", 1)
    assert graces[0] == 0


@pytest.mark.parametrize(
    ("waiting_hosts", "spec", "seconds"),
    [(4, {}, 60), (3, {}, 0), (4, {"ignoreFindings": ["InputBound"]}, 0)],
)
def test_waiting_for_input_counts_only_when_all_hosts_do(waiting_hosts, spec, seconds):
    world, wait = training(**spec).after(80), seen.InputWait(0.8, 60, "next_batch, train.py:17", 0.9)

    observe(world, lambda w: Observations(input_wait=wait) if w < waiting_hosts else None).exit_programs(
        0
    ).settle()

    assert (bool(status(world).findings), status(world).time.input_wait) == (bool(seconds), seconds)
    assert status(world).time.running == 100 - seconds


def test_a_finding_is_announced_once_while_its_figures_change_and_the_run_restarts():
    world = training(maxRestarts=1)

    for count in (20, 500, 30):
        observe(
            world, lambda _, count=count: Observations(recompiling=seen.Recompiling("step", count, 0.9))
        ).after(30)
        assert f"compiled {count} times" in only_finding(world).message
        if count == 500:
            report_records(world.exit_programs(1).settle().after(10), [stepping()] * 4)

    assert [one.reason.value for one in world.events].count("Recompiling") == 1


def test_a_growth_that_levels_off_is_withdrawn():
    growth = seen.Growth(15 << 30, 16 << 30, 1 << 20, 3000)
    world = observe(training(), lambda w: Observations(hbm=growth) if w == 2 else None)
    assert (
        "The HBM of worker 2" in only_finding(world).message
        and "about 17 minutes" in only_finding(world).message
    )

    assert not status(observe(world, lambda _: Observations()).after(40)).findings


def accuse(world, kind):
    host = f"{world.workers()[2].pod}.cluster.local"
    accusation = seen.Accusation(kind, "its words", ("job", "3", host))
    world.agent(0).running.update_report(observations=Observations(accusation=accusation))


@pytest.mark.parametrize(
    ("kind", "reason", "culprits"),
    [
        (AccusationKind.CHIP, "HostStuck", [2]),
        (AccusationKind.PROGRAM, "ProgramsDiverged", [2]),
        (AccusationKind.UNKNOWN, "AllWaiting", []),
    ],
)
def test_megascales_digest_names_the_host_that_the_launches_cannot(kind, reason, culprits):
    accuse(world := training(), kind)

    diagnosis = status(report_records(world, [waiting()] * 4)).diagnosis

    assert (diagnosis.reason, [one.worker for one in diagnosis.culprits]) == (reason, culprits)
    assert '"its words"' in diagnosis.message


def test_when_all_abort_after_the_digest_its_host_is_blamed():
    accuse(world := training(), AccusationKind.CHIP)
    abort = Fault(
        Reason.PROGRAM_FAILED, Evidence.OWN, "was ended by SIGABRT", exit_code=134, signal="SIGABRT"
    )

    for worker in range(4):
        world.agent(worker).running.end(fault=abort)

    failure = status(world.settle().after(3)).failure
    assert (failure.reason, failure.worker, status(world).interruptions) == ("TPUFault", 2, 1)


@pytest.mark.parametrize(("hosts", "blamed"), [([2], 2), ([1, 2], None)])
def test_corruption_on_several_hosts_is_nobodys(hosts, blamed):
    world = training()
    own = Fault(Reason.TPU_FAULT, Evidence.OWN, 'failed: "SDC event :: OUTPUT data checksum"', exit_code=1)

    for worker in range(4):
        world.agent(worker).running.end(
            fault=own if worker in hosts else replace(own, evidence=Evidence.VICTIM)
        )

    assert status(world.settle().after(3)).failure.worker == blamed


def test_a_host_that_has_called_a_function_by_itself_is_not_compared_with_the_others():
    def of(worker):
        launch, value = (7, "earlier") if worker == 0 else (90, "later")
        return Observations((Sample("k", "generate", 2, launch, seen.pack_checksums(whole(value))),))

    assert not status(observe(training(), of).exit_programs(0).settle()).findings


@pytest.mark.parametrize(
    ("others", "finding", "diagnosis"),
    [({"loader": 0.9, "step": 0.1}, "InputBound", None), ({"step": 1.0}, None, "SlowHost")],
    ids=["in the same loader", "waiting for a result"],
)
def test_when_only_one_hosts_chips_idle_the_stacks_say_whether_the_others_are_as_slow(
    others, finding, diagnosis
):
    last = Observations(input_wait=seen.InputWait(0.7, 10), places={"loader": 0.95, "step": 0.05})
    world = observe(training(), lambda w: last if w == 2 else Observations(places=others))

    report_records(world, [stepping(late_share=0.7 * (w == 2)) for w in range(4)]).after(20)

    assert [one.reason for one in status(world).findings or ()] == [finding] * bool(finding)
    assert getattr(status(world).diagnosis, "reason", None) == diagnosis
