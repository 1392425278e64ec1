import pytest

from tests.operator.decisions.runs.test_held_outputs import with_outputs
from tests.operator.simulation.slices import second_by_second, spares, system
from tests.operator.simulation.world import ready
from tpusystem.model import labels
from tpusystem.model.deep_checks import DeepCheckReport, LinkTime, WrongSteps
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_cli.views.system import facts_of


def checking(world):
    return [agent.running for agent in world.agents.values() if agent.running and agent.running.deep_check]


def chip_of(processes):
    return processes.agent.worker.report.host.coordinates[0][:3]


def finish(world, wrong_on=(), slow_from=(), chips=1):
    """Each host times a link to the next."""
    hosts = checking(world)
    for here, there in zip(hosts, hosts[1:] + hosts[:1], strict=True):
        places = here.agent.worker.report.host.coordinates[:chips] if here.agent.node in wrong_on else ()
        wrong = tuple(WrongSteps(place[:3], 2) for place in places)
        link = LinkTime(chip_of(here), 0, chip_of(there), 0.5 if here.agent.node in slow_from else 0.01)
        here.update_report(deep_check=DeepCheckReport(True, 100, False, wrong, (link,)))
    return second_by_second(world, 3)


def asked(world, request="one:30"):
    return world.annotate(labels.DEEP_CHECK_REQUEST, request).after(1)


def test_a_request_is_answered_once_and_outlives_the_operator():
    world = asked(ready()).restart_operator().after(1)
    assert [one.deep_check.seconds for one in checking(world)] == [30] * 4

    result = finish(world).after(600).status().deep_check

    assert (result.passed, result.request, result.steps, result.links) == (True, "one:30", 100, 4)
    assert (world.status().phase, checking(world), world.suspects) == ("Ready", [], [])


def test_a_second_request_is_answered_even_at_the_same_instant():
    world = asked(ready()).finish_deep_checks()
    world.settle().annotate(labels.DEEP_CHECK_REQUEST, "two").settle()

    checking(world)[0].end(fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, "was killed"))

    result = second_by_second(world, 10).status().deep_check
    assert (result.request, result.passed) == ("two", False)
    assert "was killed" in result.message
    assert not checking(world.after(60))


def test_it_gives_way_to_a_run_at_once_and_begins_again():
    world = asked(ready()).submit("train").settle()
    assert (len(world.programs()), checking(world), world.status().deep_check) == (4, [], None)

    assert finish(world.exit_programs().after(1)).status().deep_check.passed


def test_a_new_request_replaces_the_one_in_hand_and_an_empty_one_stops_it():
    world = asked(asked(ready(), "long:3600"), "short:5")
    assert [one.deep_check.seconds for one in checking(world)] == [5] * 4

    assert (checking(asked(world, "")), world.status().phase) == ([], "Ready")


def test_a_wrong_chip_is_named_filed_and_left():
    world = finish(asked(ready(pools="ab")), wrong_on=["a-2"]).after(20)

    [wrong], [record] = world.status().deep_check.wrong_chips, world.suspects
    assert (wrong.host.node, record.status.location, record.status.evidence[0].reason) == (
        "a-2",
        "a-2",
        "WrongChip",
    )
    assert "2 of 100 steps" in world.status().deep_check.message
    assert (world.status().phase, world.pools()) == ("Ready", ["b"])
    assert dict(facts_of(world.systems["demo"]))["Deep check"].endswith("has since left that hardware.")


@pytest.mark.parametrize("start", ["Fresh", "Warm"])
def test_no_run_starts_on_a_wrong_chip_that_cannot_be_left_until_a_deep_check_passes(start):
    world = finish(asked(ready()), wrong_on=["a-2"]).submit("train", start=start).after(20)
    assert (world.status().phase, world.starts) == ("Failed", [])
    assert "2 of 100 steps" in world.status().condition("Ready").message

    world.apply(initializeToken="still wrong").after(20)
    assert world.status().phase == "Initializing"
    assert "No run starts until a deep check passes" in world.status().condition("Ready").message
    assert (finish(world, wrong_on=["a-2"]).after(20).status().phase, world.starts) == ("Failed", [])

    checking(world.apply(initializeToken="crashes").after(20))[0].end(
        fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, "was killed")
    )
    assert (second_by_second(world, 20).status().phase, world.starts) == ("Failed", [])

    asked(world.apply(initializeToken="repaired"), "brief:1").after(20)
    assert [one.deep_check.seconds for one in checking(world)] == [60] * 4
    assert len(finish(world).after(5).programs()) == 4
    assert world.status().holds("Healthy")


def test_a_system_that_keeps_a_wrong_chip_for_its_outputs_says_so():
    world = finish(asked(with_outputs(ready(pools="ab")).after(5)), wrong_on=["a-2"]).after(20)

    assert "Moving would lose outputs" in world.status().last_failure.message


def test_a_repeated_check_that_names_nobody_does_not_clear_a_wrong_chip():
    world = finish(asked(ready()), wrong_on=["a-2"]).submit("train").after(20)

    for one in checking(world.apply(initializeToken="again").after(20)):
        one.update_report(deep_check=DeepCheckReport(finished=True))

    assert (second_by_second(world, 20).status().phase, world.starts) == ("Failed", [])


def halt(world, nodes):
    words = 'failed after libtpu reported a TPU failure: "SDC event :: OUTPUT data checksum does not match"'
    for one in checking(world):
        evidence = Evidence.OWN if one.agent.node in nodes else Evidence.VICTIM
        one.end(fault=Fault(Reason.TPU_FAULT, evidence, words, exit_code=1))
    return second_by_second(world, 20)


def test_a_chip_that_the_sdc_checker_halts_is_left_like_any_wrong_chip():
    world = halt(asked(ready(pools="ab")), ["a-2"]).after(20)

    [wrong] = world.status().deep_check.wrong_chips
    assert (wrong.host.node, world.status().phase, world.pools()) == ("a-2", "Ready", ["b"])
    assert [one.status.location for one in world.suspects] == ["a-2"]


@pytest.mark.parametrize(
    ("fail", "pools"),
    [
        (lambda world: halt(world, ["a-2"]), "a"),
        (lambda world: halt(world, ["a-1", "a-2"]), "ab"),
        (lambda world: finish(world, wrong_on=["a-0", "a-1", "a-2"], chips=4), "ab"),
    ],
    ids=["one host is halted", "several hosts are halted", "most chips disagree"],
)
def test_no_run_starts_after_wrong_results_until_a_deep_check_passes(fail, pools):
    world = fail(asked(ready(pools=pools))).submit("train").after(20)
    assert (world.status().phase, world.starts, len(world.suspects)) == ("Failed", [], 1)

    checking(world.apply(initializeToken="crashes").after(20))[0].end(
        fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, "was killed")
    )
    assert (second_by_second(world, 20).status().phase, world.starts) == ("Failed", [])

    world.apply(initializeToken="repaired").after(20)
    assert (world.status().phase, world.starts) == ("Initializing", [])
    assert len(finish(world).after(5).programs()) == 4


def test_wrong_chips_that_are_too_many_to_name_are_looked_for_again():
    world = asked(ready("8x8", pools="abcd", slices=2))
    first, second = world.pools()

    finish(world, wrong_on=[*(f"{first}-{at}" for at in range(4)), f"{second}-0"], chips=4)
    world.submit("train").after(20)

    assert (first in world.pools(), second in world.pools(), world.starts) == (False, True, [])
    finish(world, wrong_on=[f"{second}-0"]).after(20)
    assert len(finish(world).after(5).programs()) == 32
    assert second not in world.pools()


def test_a_repeated_check_that_ends_early_at_another_chip_does_not_clear_the_first():
    world = finish(asked(ready(pools="ab", slices=2)), wrong_on=["a-2"]).submit("train").after(20)
    world.apply(initializeToken="again").after(20).add_pool("c")

    finish(world, wrong_on=["b-0"]).after(20)

    assert (sorted(world.pools()), len(checking(world)), world.starts) == (["a", "c"], 8, [])


def test_a_run_that_arrives_between_the_hosts_results_does_not_hide_a_wrong_chip():
    world = asked(ready())
    first, *others = checking(world)
    first.update_report(deep_check=DeepCheckReport(True, 100, wrong=(WrongSteps(chip_of(first), 2),)))

    world.settle().submit("train").after(1)
    for one in others:
        one.update_report(deep_check=DeepCheckReport(True, 100))

    assert (second_by_second(world, 20).status().phase, world.starts) == ("Failed", [])


def test_a_check_that_compared_nothing_has_not_passed():
    world = asked(ready())
    for one in checking(world):
        one.update_report(deep_check=DeepCheckReport(finished=True))

    result = world.after(3).status().deep_check

    assert (result.passed, result.message) == (
        False,
        "A host ran no step, so the chips have not been compared.",
    )


def test_a_spare_leaves_a_wrong_chip():
    world = system("ab", spareSlices=1, checks={"deepIntervalSeconds": 3600}).submit("train").after(80)
    bad = checking(world)[0].agent

    finish(world, wrong_on=[bad.node])

    assert bad.pod_name not in world.pods()
    assert (world.status().phase, len(world.programs())) == ("Ready", 2)


def test_many_slow_links_do_not_crowd_a_wrong_chip_out_of_the_records():
    world = asked(ready("8x16", pools="ab"))
    nodes = [one.agent.node for one in checking(world)]

    finish(world, wrong_on=nodes[-1:], slow_from=nodes[:12])

    reasons = [one.reason for record in world.suspects for one in record.status.evidence]
    assert (reasons.count("WrongChip"), reasons.count("SlowLink")) == (1, 24)


def test_a_slow_link_is_named_by_its_two_ends():
    world = asked(ready())
    ends = {one.agent.node for one in checking(world)[:2]}

    [link] = finish(world, slow_from=[checking(world)[0].agent.node]).status().deep_check.slow_links

    assert {host.node for host in link.hosts} == ends == {one.status.location for one in world.suspects}
    assert world.status().condition("Healthy").reason == "DeepCheckFailed"


def test_a_link_that_has_no_like_is_not_called_sound():
    world = asked(ready("2x4"))

    result = finish(world, slow_from=[checking(world)[0].agent.node]).status().deep_check

    assert "took 500 ms. It is the only one of its kind, so it is not judged." in result.message
    assert "links is slow" not in result.message


def test_a_check_that_hangs_ends_with_an_answer():
    world = asked(ready()).after(1200)

    assert (world.status().deep_check.passed, world.status().phase, checking(world)) == (False, "Ready", [])


def test_the_spec_asks_for_it_on_idle_systems_only():
    world = ready(checks={"deepIntervalSeconds": 3600, "deepSeconds": 5}).submit("train").after(200)
    assert not checking(world)

    assert finish(world.exit_programs().after(80)).status().deep_check.passed
    assert not checking(world.after(3000))
    assert checking(world.after(640))


def test_a_spare_is_checked_beside_a_run_and_gives_way_when_it_is_needed():
    world = system("ab", spareSlices=1, checks={"deepIntervalSeconds": 3600}).submit("train").after(80)
    [(_, spare)], [member] = spares(world), world.pools()
    assert {world.nodes[one.agent.node].pool for one in checking(world)} == {spare}

    world.remove_pool(member)
    second_by_second(world, 5)

    assert (world.pools(), len(world.programs()), checking(world)) == ([spare], 2, [])
