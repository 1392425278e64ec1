import pytest

from tests.operator.simulation.neighbours import nested
from tests.operator.simulation.world import World, ready
from tpusystem.model import labels


def phases(world):
    return {name: system.status.phase for name, system in world.systems.items()}


def test_the_oldest_system_gets_the_pool_whichever_is_looked_at_first():
    world = World().add_pool("a").apply("older").apply("younger")
    world.sync()
    world.operate("younger")

    assert phases(world.settle()) == {"older": "Ready", "younger": "Pending"}


def test_a_system_that_cannot_have_all_its_slices_takes_none_and_blocks_nobody():
    world = World().add_pool("a").apply("wide", slices=2).settle()
    assert world.pools("wide") == []

    assert phases(world.apply("narrow").settle()) == {"wide": "Pending", "narrow": "Ready"}


def test_two_systems_that_each_lost_a_slice_do_not_wait_for_each_other():
    world = World()
    for pool in "abcd":
        world.add_pool(pool)
    world.apply("older", slices=2).apply("younger", slices=2).settle()
    for name in ("older", "younger"):
        world.remove_pool(world.pools(name)[0])

    assert phases(world.after(1)) == {"older": "Ready", "younger": "Pending"}


def test_a_pool_that_is_scaling_up_is_claimed_by_the_pod_that_landed_there_and_has_no_deadline_before():
    world = World().apply().after(7200)
    assert world.status().last_failure is None
    assert [pod.worker_id for pod in world.pods().values() if not pod.gated] == [0]

    assert world.add_pool("a", nodes=1).settle().pools() == ["a"]
    assert "1 of 4 hosts are placed" in world.after(1).status().condition("Scheduled").message
    assert world.add_pool("a").settle().status().phase == "Ready"


def test_a_claim_on_a_pool_that_cannot_be_filled_expires():
    world = World().add_pool("a", nodes=3).apply()
    assert world.after(599).pools() == ["a"]

    assert world.after(2).pools() == []
    assert not any(pod.node for pod in world.pods().values())


def test_pools_are_passed_over_for_other_workloads_taints_host_size_and_node_pools():
    world = World().add_pool("busy", topology="2x4").add_pool("eight", topology="2x4", nodes=2, chips=8)
    world.add_pool("fenced", topology="2x4", taints=[{"key": "team", "effect": "NoSchedule"}])
    world.add_pool("not-listed", topology="2x4").add_pool("right", topology="2x4")
    world.add_pod("other", "busy-1")

    world.apply(topology="2x4", nodePools=["busy", "eight", "fenced", "right"])

    assert world.settle().pools() == ["right"]


def test_required_node_affinity_is_honoured():
    world = World().add_pool("a", labels={"zone": "east"}).add_pool("b", labels={"zone": "west"})
    terms = [{"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["east"]}]}]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }

    assert world.apply(template={"spec": {"affinity": affinity}}).settle().pools() == ["b"]


def test_single_host_systems_share_a_pool():
    world = World().add_pool("a", topology="2x2", nodes=2)

    world.apply("one", topology="2x2").apply("two", topology="2x2")

    assert phases(world.settle()) == {"one": "Ready", "two": "Ready"}


def test_an_edit_keeps_the_pool_even_from_an_older_system_that_waits():
    world = World().add_pool("a").apply("older", state="Shutdown").apply().settle()
    world.apply("older", state="Initialized").settle()

    assert phases(world.apply(image="newer").settle()) == {"older": "Pending", "demo": "Ready"}


def test_a_slice_with_a_lost_node_moves_if_it_can():
    world = ready(pools="ab")
    world.lose_node("a-3")

    assert world.after(1).pools() == ["b"]
    assert world.status().phase == "Ready"


def test_a_waiting_system_whose_spec_turns_invalid_keeps_no_pod_in_the_way():
    world = World().apply("broken").apply("sound").settle().apply("broken", topology="3x3")

    assert phases(world.add_pool("a").settle()) == {"broken": "Failed", "sound": "Ready"}


def test_a_large_system_fills_the_schedulers_queue_only_a_window_at_a_time_but_never_stalls():
    world = World().add_pool("a", "v5p", "8x16x16").apply(accelerator="v5p", topology="8x16x16")

    def pods_after(seconds):
        world.now += seconds
        world.sync()
        world.operate("demo")
        return len(world.pods())

    assert [pods_after(seconds) for seconds in (0, 1, 10)] == [200, 200, 400]
    world.run_pods()
    assert pods_after(0) == 512


def two_large_systems():
    world = World()
    for name in ("first", "second"):
        world.add_pool(name, "v5p", "8x16x16").apply(name, accelerator="v5p", topology="8x16x16")
    world.sync()
    return world.operate()


def place_slowly(world, pods, seconds):
    world.now += seconds
    world.place(pods)
    world.sync()
    world.operate()


def test_a_large_system_adds_nothing_to_the_schedulers_queue_while_anothers_pods_are_being_placed():
    world = two_large_systems()
    for _ in range(4):
        place_slowly(world, 20, seconds=8)

    assert [len(world.pods(name)) for name in ("first", "second")] == [280, 200]


def test_a_claim_does_not_expire_while_its_pods_wait_for_a_busy_scheduler():
    world = two_large_systems()
    claimed = world.pools("first"), world.pools("second")
    # The second step empties the queue, with pods still to be released.
    for pods in (10, 400, 10):
        place_slowly(world, pods, seconds=400)

    assert (world.pools("first"), world.pools("second")) == claimed
    assert "ClaimExpired" not in {event.reason for event in world.events}


class CountedNodes(dict):
    readings = 0

    def values(self):
        self.readings += 1
        return super().values()


def test_a_restart_does_not_go_over_the_clusters_nodes():
    world = World().add_pool("a").apply().settle()
    cache, epoch = world.operator.cache, world.status().epoch
    cache.nodes = CountedNodes(cache.nodes)
    world.apply(initializeToken="again")

    assert (world.after(5).status().phase, world.status().epoch) == ("Ready", epoch + 1)
    assert cache.nodes.readings == 0


def test_a_pool_is_taken_as_soon_as_another_workload_leaves_it():
    world = World().add_pool("a")
    world.add_pod("other", "a-1")
    assert world.apply().settle().pools() == []

    world.delete_pod("other")
    assert world.settle().pools() == ["a"]


def waiting_message(world, name):
    return world.after(1).status(name).condition("Ready").message


def test_a_waiting_system_is_told_what_stands_in_the_way_of_each_pool():
    world = (
        World().add_pool("a").add_pool("b").add_pool("c", taints=[{"key": "team", "effect": "NoSchedule"}])
    )
    world.apply("ours").apply("secret-project", "theirs").settle().apply()

    assert waiting_message(world, "demo") == (
        "0 of 4 hosts are placed. Waiting for a whole, free node pool of v5e 4x4. "
        "The pool a is held by the system ours. The pool b is held by a system in the namespace theirs. "
        "The pool c has the taint team, which spec.template does not tolerate."
    )


def test_a_single_host_system_is_told_who_holds_the_node():
    world = World().add_pool("a", topology="2x2").apply("first", topology="2x2").settle()

    message = waiting_message(world.apply(topology="2x2"), "demo")

    assert message == "0 of 1 hosts are placed. The node a-0 is held by the system first."


def test_a_run_on_fewer_single_hosts_is_told_of_the_node_that_is_down_and_not_of_its_own():
    world = World().add_pool("a", topology="2x2").add_pool("b", topology="2x2")
    world.apply(topology="2x2", slices=2).submit("train", minSlices=1).after(5).lose_node("a-0")

    message = world.after(200).status().condition("Ready").message

    assert "It is up on 1 of 2 slices." in message and "The node a-0 is not ready." in message
    assert "b-0" not in message


def test_the_schedulers_words_are_quoted_only_when_we_know_no_better_and_without_its_boilerplate():
    message = waiting_message(World().apply(topology="2x2"), "demo")

    assert message.endswith("The scheduler says: 0 nodes are available: no node.")


@pytest.mark.parametrize(
    "marks",
    [
        {"labels": {labels.SYSTEM: "demo"}},
        {"ownerReferences": [{"kind": "TPUSystem", "controller": True, "name": "demo", "uid": "none"}]},
    ],
)
def test_a_pod_that_passes_itself_off_as_ours_counts_as_another_workload(marks):
    world = World().add_pool("a").add_pool("b")
    world.add_pod("impostor", "a-1", "other", **marks)

    assert world.apply().settle().pools() == ["b"]


def test_a_neighbours_deep_template_stalls_that_system_alone():
    world = World().apply("deep", "other", template={"spec": nested(600)}).apply().settle().add_pool("a")

    assert phases(world.settle()) == {"deep": "Failed", "demo": "Ready"}
    assert "nested over 32 levels" in world.status("deep").condition("Stalled").message


def test_a_claim_whose_write_got_no_answer_is_offered_to_nobody_else_and_is_not_lost():
    world = World().apply("older", state="Shutdown").apply().settle().add_pool("a")
    end = world.refuse("STATUS", "tpusystems", lambda system: system["metadata"]["name"] == "demo", status=0)
    world.sync()
    world.operate("demo")

    assert world.apply("older", state="Initialized").step().step().pools("older") == []
    end()
    assert world.settle().pools() == ["a"]


def test_one_round_gives_each_pool_to_one_system_the_oldest_first():
    world = World()
    for number in range(20):
        world.add_pool(f"pool-{number}", topology="2x4")
    for number in range(30):
        world.apply(f"system-{number}", topology="2x4")
    world.sync()
    world.operator.controller.place()

    world.operate(place=False)

    claims = [world.pools(f"system-{number}") for number in range(30)]
    assert (len({pool for [pool] in claims[:20]}), claims[20:]) == (20, [[]] * 10)


@pytest.mark.parametrize(("wanted", "there"), [(4, 8), (8, 4)])
def test_a_system_that_waits_beside_the_other_form_of_2x4_says_so(wanted, there):
    world = World().add_pool("a", topology="2x4", chips=there)
    world.run_pods = lambda schedule=world.run_pods: (world.nodes.clear(), schedule())

    message = world.apply(topology="2x4", chipsPerHost=wanted).after(5).status().condition("Ready").message

    assert f"The pool a is the other form of 2x4, with {there} chips per host" in message


def test_a_toleration_that_admission_adds_opens_a_tainted_pool():
    taint = {"key": "cloud.google.com/compute-class", "value": "tpus", "effect": "NoSchedule"}
    world = World().add_pool("a", taints=[taint]).add_pool("b", taints=[taint])

    def add_the_toleration(verb, plural, raw):
        if (verb, plural) == ("POST", "pods"):
            raw["spec"]["tolerations"] = [*raw["spec"]["tolerations"], taint]

    world.api.admission.append(add_the_toleration)
    world.apply().sync()
    for _ in range(4):
        world.operate()

    # No scheduler has run, so no pod has shown the way.
    assert world.pools() == ["a"]
