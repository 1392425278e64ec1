"""Systems on cubes, where each slice is a Slice that GKE forms on demand."""

import pytest

from tests.operator.simulation.slices import launches, reasons, second_by_second, spares
from tests.operator.simulation.world import World
from tpusystem.model import cubes
from tpusystem_operator.decisions.state import deadlines


def with_cubes(names, hosts=16):
    world = World(dynamic_slicing=True)
    for name in names:
        world.add_cube(name, hosts)
    return world


def on_cubes(names="ab", topology="2x2x2", hosts=2, **spec):
    return with_cubes(names, hosts).apply(accelerator="tpu7x", topology=topology, **spec).after(1)


def ready_condition(world):
    return world.status().condition("Ready")


def created(world):
    return {raw["metadata"]["uid"] for raw, _ in world.api.events["slices"]}


@pytest.mark.parametrize(
    ("topology", "hosts", "partitions"),
    [("2x2x1", 1, 1), ("2x2x4", 4, 1), ("4x4x4", 16, 1), ("4x4x8", 32, 2)],
)
def test_a_system_gets_one_slice_and_its_pods_go_there(topology, hosts, partitions):
    world = on_cubes("abc", topology, hosts=16)

    [formed] = world.slices.values()
    assert (world.status().phase, formed.state, len(formed.partitions)) == ("Ready", "ACTIVE", partitions)
    assert [world.nodes[pod.node].labels[cubes.SLICE] for pod in world.pods().values()] == [
        formed.name
    ] * hosts
    assert len(created(world)) == 1


def test_two_systems_share_a_cube():
    world = on_cubes("ab", "2x4x4", hosts=16).apply("other", accelerator="tpu7x", topology="2x4x4").after(1)

    assert world.status("other").phase == "Ready"
    assert world.pools() == world.pools("other")


def test_without_the_charts_option_the_system_says_what_it_lacks():
    world = World().add_cube("a", 2).apply(accelerator="tpu7x", topology="2x2x2").after(1)

    assert "dynamicSlicing.enabled" in ready_condition(world).message
    assert not world.slices


def test_a_system_that_waits_takes_a_cube_that_comes_later():
    world = on_cubes("")

    assert world.add_cube("a", 2).after(1).status().phase == "Ready"


def test_a_degraded_slice_is_used_and_said_to_be_so():
    world = with_cubes("a", 2).set_health("a", cubes.DEGRADED)

    world.apply(accelerator="tpu7x", topology="2x2x2").after(1)

    assert world.status().phase == "Ready"
    assert "SliceDegraded" in {one.reason for one in world.status().conditions}


def test_a_run_resumes_on_another_cube_when_one_fails():
    world = on_cubes("abc", "4x4x8", hosts=16).submit("train").settle()
    bad, good = world.pools()

    second_by_second(world.set_health(bad, cubes.UNHEALTHY), 20)

    assert set(world.pools()) == set("abc") - {bad}
    assert good in world.pools()
    assert (len(world.programs()), world.runs["train"].status.attempt, len(world.slices)) == (32, 2, 1)


def test_a_slice_that_somebody_deletes_is_formed_again_and_nothing_is_blamed():
    world = on_cubes("a").submit("train").settle()
    [first] = world.slices

    world.api.delete_slice(world.raw("slices", first))
    second_by_second(world, 20)

    assert len(world.programs()) == 2
    assert list(world.slices) != [first]
    assert not world.suspects


def test_a_spare_steps_in_for_a_failed_slice():
    world = on_cubes("abc", spareSlices=1).submit("train").settle()
    [member], [(_, spare)] = world.pools(), spares(world)

    second_by_second(world.set_health(member, cubes.UNHEALTHY), 20)

    assert (world.pools(), len(world.programs())) == ([spare], 2)
    assert spares(world) == [("Ready", *(set("abc") - {member, spare}))]
    assert len(world.slices) == 2


def test_the_failure_of_an_idle_spare_counts_against_its_cube():
    world = on_cubes("abc", spareSlices=1).after(20)
    [(_, spare)] = spares(world)

    second_by_second(world.set_health(spare, cubes.UNHEALTHY), 20)

    assert [(one.spec.kind, one.status.location, one.status.failures) for one in world.suspects] == [
        ("Cube", spare, 1)
    ]
    assert [one.partition for one in world.status().recovery.avoided] == [f"{spare}-2x2x2-0"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"topology": "4x4x4", "nodePools": ["typo"]}, "No node is in a pool called typo."),
        (
            {"topology": "4x4x8", "nodePools": ["a"]},
            "the cubes that its nodePools and template allow hold none.",
        ),
        ({"topology": "4x4x4", "slices": 3}, "allow hold only 2."),
        ({"topology": "1x1x1"}, "their smallest slice is 2x2x1."),
    ],
)
def test_a_wait_that_cannot_end_is_not_called_a_shortage(spec, words):
    world = with_cubes("ab", 16).apply(accelerator="tpu7x", **spec).after(5)

    assert words in ready_condition(world).message


def test_a_run_goes_on_with_fewer_slices():
    world = on_cubes("ab", slices=2).submit("train", minSlices=1).settle()

    second_by_second(world.set_health("a", cubes.UNHEALTHY), 20).after(120)

    assert launches(world) == [(0, 2, 0, 1), (1, 2, 0, 1)]
    assert len(world.slices) == 1


@pytest.mark.parametrize("trouble", ["failing_to_form", "never_forming"])
def test_a_cube_on_which_no_slice_forms_is_left_for_another(trouble):
    world = with_cubes("ab", 2)
    getattr(world, trouble).add("a")

    world.apply(accelerator="tpu7x", topology="2x2x2").after(deadlines.FORMING.seconds + 60)

    assert (world.status().phase, world.pools(), len(world.slices)) == ("Ready", ["b"], 1)
    assert "SliceFailed" in reasons(world)


def test_anothers_slice_is_left_alone_until_it_goes():
    world = with_cubes("a", 2).add_slice("theirs", "2x2x1", "a-2x2x1-1")

    world.apply(accelerator="tpu7x", topology="2x2x2").after(900)
    assert (list(world.slices), world.status().phase) == (["theirs"], "Pending")

    world.api.delete_slice(world.raw("slices", "theirs"))
    assert world.after(1).status().phase == "Ready"


def test_a_refusal_to_create_a_slice_is_shown_and_passes():
    world = with_cubes("a", 2)
    allow = world.refuse("POST", "slices")

    world.apply(accelerator="tpu7x", topology="2x2x2").after(20)
    assert "denied by policy" in ready_condition(world).message

    allow()
    assert world.after(60).status().phase == "Ready"


@pytest.mark.parametrize("ending", ["shutdown", "deletion", "deletion while away"])
def test_a_slice_goes_after_its_pods(ending):
    world = on_cubes()
    world.ignoring_sigterm |= world.pods().keys()

    world.apply(state="Shutdown") if ending == "shutdown" else world.delete_system()
    if ending == "deletion while away":
        world.restart_operator()

    [kept] = world.settle().slices.values()
    assert not kept.is_deleted
    assert not world.after(600).slices


@pytest.mark.parametrize("loses_answer", [False, True])
@pytest.mark.parametrize("writes", [1, 2, 3])
def test_an_operator_that_keeps_dying_forms_each_slice_once(writes, loses_answer):
    world = with_cubes("abc", 2).apply(accelerator="tpu7x", topology="2x2x2", slices=2)
    world.api.loses_last_answer = loses_answer

    for _ in range(12):
        world.run_pods()
        world.sync()
        world.operate(crash_after=writes)

    assert (world.after(60).status().phase, len(created(world))) == ("Ready", 2)


def test_a_system_whose_status_was_lost_keeps_its_slice_and_its_run():
    world = on_cubes().submit("train").settle()
    programs = world.programs()

    world.restore_status({}).restart_operator().after(60)

    assert (world.programs(), len(created(world)), len(world.slices)) == (programs, 1, 1)
