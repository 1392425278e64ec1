import pytest

from tests.cluster.tenant import sharing
from tests.operator.simulation.world import World, ready
from tpusystem.model.reports import Attempt, Excerpt


def tell_attempt(world, worker, **fields):
    run = world.runs["train"]
    world.agent(worker).worker.update_report(attempt=Attempt(run.metadata.uid, run.status.attempt, **fields))


def stored(world):
    return world.raw("tpuruns", "train")["status"]


def test_a_run_that_has_not_started_in_time_fails_with_what_it_waited_for():
    world = ready("2x2").submit("first", queueTimeoutSeconds=60).submit("second", queueTimeoutSeconds=60)

    assert world.after(50).runs["second"].status.phase == "Queued"
    first, second = (world.after(20).runs[name].status for name in ("first", "second"))

    assert (first.phase, second.phase, second.reason) == ("Running", "Failed", "QueueTimedOut")
    assert second.message == "The run had not started after 60 s. Other runs on demo come first."


def test_the_wait_between_attempts_is_no_queue_time():
    world = ready("2x2").submit("train", queueTimeoutSeconds=60).after(100)

    status = world.apply(state="Shutdown").after(600).runs["train"].status

    assert (status.phase, status.attempt) == ("Queued", 1)


def test_no_program_starts_until_every_worker_is_prepared():
    world, released = ready("2x4").submit("train", setup=["make"]).settle(), []
    for worker in (0, 1):
        world.agent(worker).running.release = lambda w=worker: (
            released.append(w),
            tell_attempt(world, w, prepared=True),
        )

    tell_attempt(world, 0, prepared=True, awaits_peers=True)
    world.after(900)
    assert not released
    tell_attempt(world, 1, prepared=True, awaits_peers=True)
    world.after(60)

    assert sorted(released) == [0, 1]


def test_a_visitor_keeps_the_system_from_idling_out_until_it_leaves():
    world = ready("2x2", idleShutdownSeconds=60)

    world.agent(0).worker.update_report(visited=True)
    assert world.after(600).status().phase == "Ready"
    world.agent(0).worker.update_report(visited=False)

    assert world.after(50).status().phase == "Ready"
    assert world.after(30).status().phase == "Shutdown"


def test_a_run_with_piped_input_is_not_started_again():
    world = ready("2x2").submit("train", stdin="Pipe", maxRestarts=3).settle()

    world.delete_pod(world.workers()[0].pod)

    assert (world.after(60).runs["train"].status.phase, stored(world)["attempt"]) == ("Failed", 1)


def test_excerpts_are_kept_of_the_start_the_latest_attempt_and_the_culprit_and_outlast_an_edit():
    world = ready("2x4").submit("train", maxRestarts=5).settle()
    first = next(worker.id for worker in world.workers() if worker.process_index == 0)

    for attempt in (1, 2, 3, 4):
        for worker in (0, 1):
            world.agent(worker).worker.update_report(
                excerpt=Excerpt(world.runs["train"].metadata.uid, attempt, "AAAA")
            )
        if attempt < 4:
            world.agent(1 - first).running.exit(1)
        else:
            world.exit_programs()
        world.after(30)
    world.cancel("train")
    world.settle()

    kept = [(one["attempt"], int(one["worker"])) for one in stored(world)["excerpts"]]
    assert (kept, stored(world)["observedGeneration"]) == ([(1, first), (3, 1 - first), (4, first)], 2)


def test_the_reader_has_the_workers_identity_and_volume_and_nothing_that_leads_to_a_tpu():
    template = sharing("/data", TOKEN="private")
    template["spec"] |= {
        "serviceAccountName": "trainer",
        "nodeSelector": {},
        "tolerations": [{"key": "spot"}],
    }
    template["metadata"] = {"annotations": {"gke-gcsfuse/volumes": "true"}}

    world = ready("2x2", template=template, runsFolder="/shared/runs").submit("train").settle()

    reader = stored(world)["storage"]["reader"]
    assert reader["metadata"]["annotations"] == {"gke-gcsfuse/volumes": "true"}
    assert (reader["spec"]["serviceAccountName"], reader["spec"]["volumes"][-1]["name"]) == (
        "trainer",
        "shared",
    )
    assert not any(word in str(reader) for word in ("google.com", "spot", "private", "secret"))


@pytest.mark.parametrize(
    ("folder", "volume", "words"),
    [
        ("/runs", {}, "on no volume"),
        ("/shared/../runs", {}, "on no volume"),
        ("/shared", {"emptyDir": {}}, "goes with its pod"),
    ],
)
def test_a_runs_folder_that_would_go_with_the_pods_is_refused(folder, volume, words):
    template = sharing("/data")
    template["spec"]["volumes"][0] |= volume

    status = (
        World()
        .apply(accelerator="v5e", topology="2x2", template=template, runsFolder=folder)
        .settle()
        .status()
    )

    assert words in status.condition("Stalled").message
