import pytest

from tests.operator.dispatch.test_own_secrets import sealed_for
from tests.operator.simulation.nodes import WITHOUT_UPDATES
from tests.operator.simulation.world import TEAM, ready, team
from tpusystem.version import VERSION

RENEW = "shut the system down and start it again"


def versions(world):
    return [agent.worker.report.agent for agent in world.agents.values()]


def why_not_ready(status):
    (ready,) = (one for one in status.conditions if one.type == "Ready")
    assert (ready.status, ready.reason) == ("False", "UpdatingAgents")
    return ready.message


def try_again(world):
    world.cannot_update.clear()
    for agent in world.agents.values():
        agent.worker.update_report(updating_to="", update_failure=None)
    return world.settle()


def with_old_pods():
    return ready("2x4", agent=WITHOUT_UPDATES).upgrade_operator().settle()


def test_an_idle_system_updates_its_agents_on_the_same_pods_and_is_checked_again():
    world = ready("2x4")
    pods, epoch = set(world.agents), world.status().epoch

    status = world.upgrade_operator().settle().status()

    assert (versions(world), set(world.agents)) == (["newer"] * 2, pods)
    assert (status.phase, status.verified_epoch, status.last_failure) == ("Ready", epoch + 1, None)


@pytest.mark.parametrize("start", ["Fresh", "Warm"])
@pytest.mark.parametrize("crash_after", [None, 0, 1, 2])
def test_the_active_run_finishes_on_the_old_agents_and_the_next_gets_the_new(start, crash_after):
    world = ready("2x4").submit("first", start=start).submit("second", start=start).settle()

    assert versions(world.upgrade_operator().after(100)) == ["agent"] * 2

    world.exit_programs()
    for _ in range(6):
        world.step().operate(crash_after=crash_after)
    assert (world.settle().running(), versions(world)) == ({"second": "demo"}, ["newer"] * 2)
    runs = world.exit_programs().settle().runs.values()
    assert [(run.status.phase, run.status.attempt, run.status.warning) for run in runs] == [
        ("Succeeded", 1, None)
    ] * 2


def test_status_gives_the_agents_version_only_while_they_are_this_operators():
    world = ready("2x4").submit("train").settle()
    assert world.status().pods.agent_version == VERSION

    assert world.upgrade_operator().after(100).status().pods.agent_version is None

    assert world.exit_programs().settle().status().pods.agent_version == VERSION


def test_a_result_that_only_the_agents_know_is_recorded_before_they_update():
    world = ready("2x4").submit("train").settle()

    world.exit_programs().restore_status({}).upgrade_operator().after(60)

    status = world.runs["train"].status
    assert (status.phase, status.attempt, versions(world)) == ("Succeeded", 1, ["newer"] * 2)


def test_a_replacement_pod_updates_before_it_joins():
    world = ready("2x4").upgrade_operator().settle().submit("train").settle()

    world.delete_pod(world.workers()[1].pod).after(100)

    assert (world.running(), versions(world)) == ({"train": "demo"}, ["newer"] * 2)


def test_a_spare_updates_while_the_members_run():
    world = ready("2x4", pools="ab", spareSlices=1).submit("train").settle()

    world.upgrade_operator().after(100)

    assert (sorted(versions(world)), world.running()) == (["agent"] * 2 + ["newer"] * 2, {"train": "demo"})


def test_after_a_failed_update_plain_runs_go_on_and_the_others_wait_for_the_next_try():
    world = ready("2x4")
    world.cannot_update = dict.fromkeys(world.nodes, "the download was damaged")

    world.upgrade_operator().submit("plain").submit("installs", setup=["true"]).settle()
    assert world.running() == {"plain": "demo"}
    assert "the download was damaged" in world.runs["plain"].status.warning

    status = world.exit_programs().after(1000).status()
    assert (world.running(), world.runs["installs"].status.phase) == ({}, "Queued")
    assert "the download was damaged" in why_not_ready(status) and RENEW in why_not_ready(status)

    assert (try_again(world).running(), versions(world)) == ({"installs": "demo"}, ["newer"] * 2)


def test_agents_of_two_releases_never_share_an_epoch():
    world = ready("2x4")
    world.cannot_update = {world.agent(1).node: "No space left on device"}
    pod = world.workers()[1].pod

    status = world.upgrade_operator().submit("train").after(1000).status()

    assert (status.launch, status.last_failure) == (None, None)
    assert pod in why_not_ready(status) and "No space left" in why_not_ready(status)
    assert try_again(world).running() == {"train": "demo"}


def test_pods_that_cannot_update_take_plain_runs_with_one_warning():
    world = with_old_pods().submit("train", start="Primed", hangTimeoutSeconds=60).settle()

    assert [processes.program.primed for processes in world.programs()] == [False, False]
    (warning,) = world.runs["train"].status.warning.splitlines()
    assert RENEW in warning


@pytest.mark.parametrize(
    "field",
    [
        {"setup": ["true"]},
        {"secrets": ["KEY"]},
        {"postMortem": True},
        {"ownSecrets": sealed_for("demo")},
        {"start": "Warm"},
    ],
)
def test_they_refuse_any_other_run_until_they_are_renewed(field):
    world = with_old_pods()

    status = world.submit("refused", **field).settle().runs["refused"].status
    assert (status.reason, world.programs()) == ("AgentTooOld", [])
    assert next(iter(field)) in status.message and RENEW in status.message

    world.apply(state="Shutdown").after(60).submit("later", **field).apply(state="Initialized").after(60)
    assert world.running() == {"later": "demo"}


def test_a_run_that_their_own_release_had_queued_goes_on():
    world = ready("2x4").submit("first").submit("queued", secrets=["KEY"]).settle()
    for agent in world.agents.values():
        agent.worker.update_report(agent="")

    assert world.settle().exit_programs().settle().running() == {"queued": "demo"}


def test_a_selector_passes_over_them():
    world = team("a", agent=WITHOUT_UPDATES).upgrade_operator().add_pool("b", topology="2x4")
    world.apply("b", metadata={"labels": TEAM}, topology="2x4", nodePools=["b"]).settle()

    world.submit("first", TEAM, setup=["true"]).submit("second", TEAM, setup=["true"]).settle()
    assert world.running() == {"first": "b"}

    status = world.apply("b", state="Shutdown").after(100).runs["second"].status
    assert "a has the agent of an earlier release" in status.message
