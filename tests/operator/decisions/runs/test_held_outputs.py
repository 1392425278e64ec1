"""The agents' counts are scripted here. tests/cluster/results/test_nothing_lost.py has real files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operator.simulation.world import TEAM, ready, team
from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.outputs import edit_id
from tpusystem.model import labels
from tpusystem.model.reports import Excerpt, Held, PackedOutputs
from tpusystem.model.run_folders import short_uid

MIB = 1 << 20


def hold(world, run, worker=0, size=MIB, unfetched=None, system="demo"):
    own = world.agent(worker, system).worker
    key = short_uid(world.runs[run].metadata.uid)
    own.update_report(held=own.report.held | {key: Held(size, size if unfetched is None else unfetched)})
    return world


def with_outputs(world, name="train", workers=(0,), **spec):
    world.submit(name, **spec).settle()
    for worker in workers:
        hold(world, name, worker)
    return world.exit_programs().settle()


def pack(world, run, worker, data, size):
    packed = PackedOutputs(world.runs[run].metadata.uid, 1, size, data)
    hold(world, run, worker, size).agent(worker).worker.update_report(outputs=packed)


def discarding(world, **spec):
    """As the client edits a system with --discard."""
    world.apply(**spec)
    return world.annotate(labels.DISCARDING_EDIT, edit_id(world.systems["demo"].metadata))


def messages(world, reason):
    return [event.message for event in world.events if event.reason.value == reason]


def released_for_a_new_run(world):
    released = world.submit("probe").settle().programs()[0].program.released_outputs
    world.exit_programs().settle()
    world.api.store("tpuruns", world.raw("tpuruns", "probe"), deleted=True)
    return released


def test_an_idle_shutdown_waits_until_outputs_are_fetched_and_says_so_once():
    world = with_outputs(ready("2x4", idleShutdownSeconds=60), workers=(0, 1)).after(600)

    held = world.status().held_outputs
    assert (world.status().phase, held.runs, held.bytes) == ("Ready", ("train",), 2 * MIB)
    assert held.message.startswith("The idle shutdown waits. The pods of demo hold 2.0 MiB")
    assert messages(world, "OutputsHeld") == [held.message]
    assert hold(world, "train", 0, unfetched=0).after(100).runs["train"].status.held_outputs.workers == "1"
    assert hold(world, "train", 1, unfetched=0).after(100).status().phase == "Shutdown"
    assert not messages(world, "OutputsLost")


def test_an_operator_that_hears_from_no_agent_takes_nothing_for_fetched():
    world = with_outputs(ready("2x4", idleShutdownSeconds=60), ttlSecondsAfterFinished=30)
    pods = world.pods().keys()
    for agent in world.agents.values():
        agent.reachable = False

    world.restart_operator().after(600)

    assert (world.pods().keys(), world.runs["train"].status.held_outputs.bytes) == (pods, MIB)


def test_a_finished_run_keeps_the_parts_that_the_cache_leaves_out_when_its_count_changes():
    world = ready("2x4").submit("train").settle()
    pack(world, "train", 0, "AAAA", 10)
    for worker in (0, 1):
        world.agent(worker).worker.update_report(excerpt=Excerpt(world.runs["train"].metadata.uid, 1, "BBBB"))
    hold(world, "train", 1).exit_programs().settle()

    status = hold(world, "train", 1, unfetched=0).settle().runs["train"].status

    assert (status.held_outputs, status.small_outputs[0].data, status.excerpts[0].data) == (
        None,
        "AAAA",
        "BBBB",
    )


def test_a_time_to_live_waits_for_the_fetch():
    world = with_outputs(ready("2x2"), ttlSecondsAfterFinished=0).after(600)

    assert "kubectl tpu cp train:" in world.runs["train"].status.retained
    assert messages(world, "OutputsHeld") == [world.runs["train"].status.retained]
    assert "train" not in hold(world, "train", unfetched=0).settle().runs


def test_a_time_to_live_waits_for_a_download_but_not_for_a_client_that_has_died():
    world = ready("2x2")
    for name in ("fetched", "left"):
        with_outputs(world, name, workers=(), ttlSecondsAfterFinished=0, download=["model"])
    assert world.after(600).runs.keys() == {"fetched", "left"}

    annotations = {"annotations": {labels.DOWNLOADED: "true"}}
    world.api.change("tpuruns", world.raw("tpuruns", "fetched"), metadata=annotations)

    assert world.settle().runs.keys() == {"left"}
    assert not world.away(24 * 3600).settle().runs


def test_small_outputs_travel_with_the_run_and_hold_it_but_no_pods():
    world = ready("4x4", idleShutdownSeconds=60).submit("train", ttlSecondsAfterFinished=0).settle()
    for worker, data in enumerate(["AAAA", "BBBB", "AAAA", "AAAA"]):
        pack(world, "train", worker, data, 10)

    status = world.exit_programs().after(600).runs["train"].status

    assert {one.workers: one.data for one in status.small_outputs} == {"0,2-3": "AAAA", "1": "BBBB"}
    assert (world.status().phase, status.held_outputs, status.lost_outputs) == ("Shutdown", None, None)
    annotations = {"annotations": {labels.FETCHED: "all"}}
    world.api.change("tpuruns", world.raw("tpuruns", "train"), metadata=annotations)
    assert not world.settle().runs


def test_small_outputs_that_do_not_all_fit_in_the_run_are_held():
    world = ready("2x4").submit("train").settle()
    for worker, letter in enumerate("AB"):
        pack(world, "train", worker, letter * 20_000, 15_000)

    status = world.exit_programs().settle().runs["train"].status

    [small] = status.small_outputs
    assert (small.workers, status.held_outputs.bytes) == (status.output_worker, 15_000)
    assert status.held_outputs.workers != small.workers


def test_only_what_was_fetched_or_deleted_is_released():
    world = ready("2x2")
    for name in ("unread", "fetched", "deleted"):
        with_outputs(world, name)
    keys = {name: short_uid(run.metadata.uid) for name, run in world.runs.items()}
    hold(world, "fetched", unfetched=0).api.store("tpuruns", world.raw("tpuruns", "deleted"), deleted=True)

    assert set(released_for_a_new_run(world)) == {keys["fetched"], keys["deleted"]}


def test_an_unfinished_runs_outputs_are_held_though_fetched_and_it_stays_with_them():
    world = team("a", "b").submit("train", TEAM, preemptible=True).settle()
    own = world.running()["train"]
    hold(world, "train", unfetched=0, system=own)

    world.submit("urgent", own, priority=1).after(600)

    assert world.running() == {"urgent": own}
    assert not world.programs()[0].program.released_outputs
    assert world.exit_programs().after(30).running() == {"train": own}


@pytest.mark.parametrize(
    ("edit", "waits"),
    [
        ({"state": "Shutdown"}, "The shutdown"),
        ({"image": "new"}, "The edit"),
        ({"topology": "2x4"}, "The edit"),
        ({"localCheckpoints": {"size": "1Gi"}}, "The edit"),
        ({"afterChecks": "Release"}, "Freeing"),
    ],
)
def test_an_edit_waits_even_for_what_the_active_run_has_yet_to_write(edit, waits):
    world = ready("2x2").submit("train").settle()
    pods = world.pods().keys()

    hold(world.apply(**edit), "train").exit_programs().after(600)

    ready_condition = world.status().condition("Ready")
    assert (world.pods().keys(), ready_condition.reason) == (pods, "OutputsHeld")
    assert ready_condition.message.startswith(waits)
    assert not hold(world, "train", unfetched=0).after(100).pods().keys() & pods
    assert not messages(world, "OutputsLost")


def test_a_run_behind_a_waiting_edit_says_why_and_then_gets_the_new_pods():
    world = with_outputs(ready("2x2"))

    status = world.apply(image="new").submit("next").after(600).runs["next"].status

    assert status.phase == "Queued" and "nobody has fetched, from train. " in status.message
    assert "unfinished" not in status.message
    assert hold(world, "train", unfetched=0).after(100).running() == {"next": "demo"}
    assert world.status().pods.image == "new"


@pytest.mark.parametrize("edit", [{"state": "Shutdown"}, {"afterChecks": "Release"}])
def test_no_run_starts_while_freeing_the_nodes_waits_until_that_is_undone(edit):
    world = with_outputs(ready("2x2"))
    pods = world.pods().keys()

    status = world.apply(**edit).submit("next").after(600).runs["next"].status

    assert status.phase == "Queued" and "nobody has fetched, from train. " in status.message
    assert world.apply(state="Initialized", afterChecks="Hold").after(100).running() == {"next": "demo"}
    assert world.pods().keys() == pods


def test_a_release_that_has_waited_keeps_the_topology():
    world = with_outputs(ready("2x2")).apply(afterChecks="Release").after(600)

    status = hold(world, "train", unfetched=0).after(100).status()

    assert (status.phase, status.holds("Ready"), bool(status.topology), world.pods()) == (
        "Released",
        True,
        True,
        {},
    )


@pytest.mark.parametrize("start", ["Fresh", "Warm"])
def test_a_run_that_restarts_during_an_edit_finishes_on_the_pods_that_have_its_outputs(start):
    world = ready("2x2", image="old").submit("train", maxRestarts=1, start=start).settle()
    pods = world.pods().keys()

    hold(world.apply(image="new").submit("next"), "train").exit_programs(1).after(600)

    assert (world.running(), world.runs["train"].status.attempt) == ({"train": "demo"}, 2)
    assert not world.exit_programs().after(600).running() and world.pods().keys() == pods
    assert hold(world, "train", unfetched=0).after(100).running() == {"next": "demo"}
    assert (world.status().pods.image, messages(world, "OutputsLost")) == ("new", [])


@pytest.mark.parametrize("edit", [{"topology": "2x2"}, {"image": "new"}])
def test_a_run_that_cannot_continue_on_the_old_pods_says_how_to_go_on(edit):
    world = ready("2x4", image="old").submit("train", maxRestarts=1).settle()
    holder, other = (worker.pod for worker in world.workers())
    hold(world.apply(**edit), "train", unfetched=0).settle()

    (world.delete_pod(other) if "image" in edit else world.exit_programs(1)).after(600)

    assert "needs those of train even after a fetch" in world.runs["train"].status.message
    assert "undo the edit" in world.status().condition("Ready").message
    assert world.apply(topology="2x4", image="old").after(100).running() == {"train": "demo"}
    assert holder in world.pods() and not messages(world, "OutputsLost")


@pytest.mark.parametrize(
    "edit",
    [
        lambda world: world.apply(image="new"),
        lambda world: world.label("demo", **{KUEUE_LABEL: "other"}),
    ],
)
def test_consent_to_discard_does_not_cover_a_later_edit(edit):
    world = with_outputs(discarding(ready("2x2"), idleShutdownSeconds=6000))
    pods = world.pods().keys()

    edit(world)

    assert world.after(600).pods().keys() == pods
    assert world.status().condition("Ready").reason == "OutputsHeld"


def test_a_manifest_lets_a_waiting_edit_go_ahead_with_discard_outputs():
    world = with_outputs(ready("2x2")).apply(image="new").after(600)

    status = world.apply(discardOutputs=True).after(100).status()

    assert (status.pods.image, status.holds("Ready")) == ("new", True)


@pytest.mark.parametrize("edit", [{"state": "Shutdown"}, {"image": "new"}, None])
def test_a_discarding_edit_or_a_deletion_goes_ahead_and_an_event_names_what_went(edit):
    world = with_outputs(ready("2x4"), workers=(0, 1))

    discarding(world, **edit) if edit else world.api.store(
        "tpusystems", world.raw("tpusystems", "demo"), deleted=True
    )
    status = world.after(100).runs["train"].status

    assert status.lost_outputs.startswith("2.0 MiB of the outputs of train, on workers 0-1, went with")
    assert (messages(world, "OutputsLost"), status.held_outputs) == ([status.lost_outputs], None)


@pytest.mark.parametrize("size", [0, MIB])
def test_a_run_whose_agent_died_before_it_could_count_is_kept_until_it_has(size):
    world = ready("2x2").submit("train", ttlSecondsAfterFinished=0).settle()

    hold(world, "train", size=0).exit_programs(1).after(100)

    assert "may hold outputs" in world.status().held_outputs.describe("demo") and "train" in world.runs
    hold(world, "train", size=size) if size else world.agent(0).worker.update_report(held={})
    assert ("train" in world.settle().runs, messages(world, "OutputsLost")) == (bool(size), [])


def test_a_lost_pod_takes_only_its_own_part():
    world = with_outputs(ready("2x4"), workers=(0, 1))

    status = world.delete_pod(world.workers()[1].pod).after(100).runs["train"].status

    assert (status.held_outputs.workers, status.held_outputs.bytes) == ("0", MIB)
    assert "1.0 MiB of the outputs of train, on worker 1," in status.lost_outputs


@pytest.mark.parametrize(
    "obstacle",
    [
        lambda world: world.apply(topology="3x5"),
        lambda world: world.refuse("POST", "pods", status=403, message="exceeded quota"),
    ],
)
def test_pods_with_outputs_stay_when_a_lost_one_cannot_be_replaced(obstacle):
    world = with_outputs(ready("2x4"), workers=(1,))
    lost, holder = (worker.pod for worker in world.workers())
    agent = world.agent(1).worker

    obstacle(world)

    assert holder in world.settle().delete_pod(lost).after(600).pods()
    assert not messages(world, "OutputsLost")
    agent.update_report(held=dict.fromkeys(agent.report.held, Held(MIB, 0)))
    assert holder not in world.after(100).pods()


def test_a_system_that_gives_up_keeps_its_pods_until_their_outputs_are_fetched():
    world = with_outputs(ready("2x2", recovery={"maxAttempts": 1}))
    pods = world.pods().keys()

    world.agent(0).running.exit(1)

    assert (world.after(600).status().phase, world.pods().keys()) == ("Failed", pods)
    assert world.status().held_outputs.message.startswith("Freeing the nodes waits.")
    assert not hold(world, "train", unfetched=0).after(100).pods()


def test_discard_outputs_holds_nothing():
    world = with_outputs(ready("2x2", discardOutputs=True, idleShutdownSeconds=60))

    assert released_for_a_new_run(world) == (short_uid(world.runs["train"].metadata.uid),)
    assert (world.after(100).status().phase, messages(world, "OutputsLost")) == ("Shutdown", [])


STEPS = st.one_of(
    st.tuples(st.just("submit"), st.booleans(), st.integers(0, 1), st.sampled_from([0, 100])),
    st.tuples(st.just("end"), st.integers(0, 1)),
    st.tuples(st.just("crash"), st.integers(0, 3)),
    st.tuples(st.sampled_from(["wait", "away", "step", "shutdown", "init", "fetch"])),
)


@settings(max_examples=40)
@given(steps=st.lists(STEPS, min_size=8, max_size=25))
def test_no_history_lets_go_of_an_unfetched_output(steps):
    world, unfetched = ready("2x2", idleShutdownSeconds=30), {}

    def write():
        for processes in world.programs():
            own, key = processes.agent.worker, short_uid(processes.program.uid)
            assert not {key for key, _ in unfetched.values()} & set(processes.program.released_outputs)
            unfetched[processes.program.name] = key, processes.agent
            own.update_report(held=own.report.held | {key: Held(MIB, MIB)})

    for number, (step, *details) in enumerate([*steps, *[("end", 0), ("wait",)] * 3]):
        if step == "submit":
            fields = dict(zip(("preemptible", "priority", "ttlSecondsAfterFinished"), details, strict=True))
            world.submit(f"r{number}", maxRestarts=1, **fields).step().step()
        elif step == "end":
            world.exit_programs(*details).exchange()
        elif step == "crash":
            world.sync()
            world.operate(crash_after=details[0])
        elif step == "fetch":
            for name in [name for name in unfetched if world.runs[name].status.finished][:1]:
                key, agent = unfetched.pop(name)
                agent.worker.update_report(held=agent.worker.report.held | {key: Held(MIB, 0)})
        elif step == "shutdown":
            world.apply(state="Shutdown").step()
        elif step == "init":
            world.apply(state="Initialized", image=f"image-{number}").step()
        else:
            world.after(200) if step == "wait" else world.away(200) if step == "away" else world.step()
        write()

        staying = {pod.uid for pod in world.pods().values() if not pod.leaving}
        for name, (_, agent) in unfetched.items():
            assert name in world.runs and agent.pod_uid in staying
