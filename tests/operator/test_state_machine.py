"""Explores the real controller under edits, faults, lag, crashes, absences, restores and refusals."""

import os
import re
from collections import Counter
from dataclasses import replace

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.operator.simulation import neighbours
from tests.operator.simulation.operator import WATCHED
from tests.operator.simulation.world import TEAM, UNBOUND, World
from tpusystem.model.labels import DEEP_CHECK_REQUEST
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator import dispatcher
from tpusystem_operator.decisions.checks import verification
from tpusystem_operator.decisions.epochs import restore
from tpusystem_operator.decisions.outputs import pod_changes, summary
from tpusystem_operator.decisions.runs import attempts, outcomes, unbinding
from tpusystem_operator.decisions.slices import sizes
from tpusystem_operator.decisions.state import conditions, deadlines, draft, workers
from tpusystem_operator.dispatch.availability import Readiness
from tpusystem_operator.placement import whole_pools

POOLS = ("a", "b", "c", "d")
SYSTEMS = ("one", "two")
EXAMPLES = int(os.environ.get("TPUSYSTEM_TEST_EXAMPLES", "200"))
TIMEOUT_SECONDS = 100
NO_IDLING = "no system idles while a run that it could take waits"
systems = st.sampled_from(SYSTEMS)
choices = st.integers(0, 11)
edits = st.sampled_from(
    [
        {"initializeToken": "x"},
        {"initializeToken": "y"},
        {"state": "Shutdown"},
        {"state": "Initialized"},
        {"image": "newer"},
        {"slices": 2},
        {"slices": 1},
        {"spareSlices": 1},
        {"spareSlices": 0},
        {"topology": "3x3"},
        {"topology": "2x4"},
        {"template": {"spec": {"nodeSelecter": {}}}},
        {"template": None},
        {"afterChecks": "Release"},
        {"afterChecks": "Hold"},
        {"idleShutdownSeconds": 0},
        {"replication": {"trainBatchSize": 7}},
        {"recovery": {"maxAttempts": 1}},
    ]
)


def pick(items, choice):
    items = list(items)
    return [items[choice % len(items)]] if items else []


class Cluster(RuleBasedStateMachine):
    shape, dynamic_slicing = {"accelerator": "v5e", "topology": "2x4"}, False

    @initialize(
        pools=st.sampled_from([4, 3, 2, 1, 0]),
        slices=st.tuples(*[st.integers(1, 2)] * 2),
        spares=st.tuples(*[st.integers(0, 1)] * 2),
        head_start=st.sampled_from([TEAM, "one", None]),
    )
    def begin(self, pools, slices, spares, head_start):
        self.world, self.epochs, self.broken = World(dynamic_slicing=self.dynamic_slicing), {}, False
        self.restored, self.undeletable, self.refusals = set(), set(), {}
        self.has_refused = False
        self.world.refuse("POST", "pods", lambda pod: "nodeSelecter" in pod["spec"], status=400)
        for pool in POOLS[:pools]:
            self.add_pool(pool)
        for name, count, more in zip(SYSTEMS, slices, spares, strict=True):
            size = self.shape | {"slices": count, "spareSlices": more}
            self.world.apply(name, metadata={"labels": TEAM}, recovery={"growAfterSeconds": 10}, **size)
        if head_start:
            self.world.submit(
                "first", head_start, maxRestarts=2, preemptible=True, minSlices=1, setup=["make"]
            )
            self.things_calm_down()

    def add_pool(self, name):
        self.world.add_pool(name, topology="2x4")

    @rule(name=systems, edit=edits)
    def edit(self, name, edit):
        self.world.apply(name, **(self.shape if edit.get("topology") == "2x4" else edit))

    @rule(name=systems, request=st.sampled_from("xy"))
    def a_deep_check_is_asked_for(self, name, request):
        self.world.annotate(DEEP_CHECK_REQUEST, request, name)

    @rule(
        where=st.sampled_from([*SYSTEMS, TEAM, TEAM]),
        count=st.integers(1, 3),
        spec=st.fixed_dictionaries(
            {
                "start": st.sampled_from(["Fresh", "Warm", "Primed"]),
                "priority": st.integers(0, 1),
                "preemptible": st.booleans(),
                "owner": st.sampled_from("xy"),
                "minSlices": st.sampled_from([None, 1]),
            }
        ),
    )
    def submit(self, where, count, spec):
        for _ in range(count if where is TEAM else 1):
            self.world.submit(f"run-{len(self.world.runs)}", where, maxRestarts=1, **spec)

    @rule(choice=choices, edit=st.sampled_from([{"cancel": True}, {"cancel": True}, {"priority": 2}]))
    def edit_a_run(self, choice, edit):
        for name in pick(self.world.runs, choice):
            self.world.edit_run(name, **edit)

    @rule(name=systems, labels=st.sampled_from([TEAM, {}]))
    def relabel(self, name, labels):
        self.world.label(name, **labels)

    @rule(choice=choices, code=st.sampled_from([0, 1]))
    def programs_exit(self, choice, code):
        for processes in pick(self.world.programs(), choice) if code else self.world.programs():
            processes.exit(code)

    @rule(choice=choices, harm=st.sampled_from(["crash", "delete", "restart", "cut off", "unlabel"]))
    def harm_a_worker(self, choice, harm):
        world = self.world
        for pod in pick((pod for name in SYSTEMS for pod in world.pods(name).values()), choice):
            agent = world.agents.get(pod.uid)
            if harm == "delete":
                world.delete_pod(pod.name)
            elif harm == "restart":
                world.kill_agent(pod.uid)
            elif harm == "unlabel":
                world.api.change(
                    "pods", world.raw("pods", pod.name), metadata={"labels": {}, "ownerReferences": []}
                )
            elif agent and harm == "cut off":
                agent.reachable = False
            elif agent and agent.running:
                agent.running.end(fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OUTSIDE, "was killed"))

    @rule(choice=choices, harm=st.sampled_from(["lose", "bad chip", "mend"]))
    def harm_a_node(self, choice, harm):
        for node in pick(self.world.nodes, choice):
            if harm == "lose":
                self.world.lose_node(node)
            elif harm == "bad chip":
                self.world.faults[node] = Fault(
                    Reason.CHECK_FAILED, Evidence.OWN, "gave 5", check="Arithmetic"
                )
            else:
                self.mend(node)

    @rule(agent=st.sampled_from(["agent", "newer", "newest"]))
    def the_operator_is_upgraded(self, agent):
        self.world.upgrade_operator(agent)

    @rule(pool=st.sampled_from(POOLS))
    def a_pool_comes_or_goes(self, pool):
        if f"{pool}-0" in self.world.nodes:
            self.world.remove_pool(pool)
        else:
            self.add_pool(pool)

    @rule(choice=choices, age=choices)
    def a_report_arrives_again(self, choice, age):
        for agent in pick(self.world.agents.values(), choice):
            self.world.record_report(agent, *pick(agent.sent, age))

    @rule(name=systems, age=st.none() | choices)
    def status_is_restored(self, name, age):
        """To one of its earlier versions, or to nothing."""
        versions = [raw for raw, _ in self.world.api.events["tpusystems"] if raw["metadata"]["name"] == name]
        self.world.restore_status({} if age is None else pick(versions, ~age)[0].get("status", {}), name)
        self.restored.add(name)

    @rule(name=systems)
    def status_is_lost_while_an_agent_is_out_of_touch(self, name):
        """No pass can then adopt what the system is running."""
        self.status_is_restored(name, None)
        self.world.restart_operator()
        for _ in range(8):
            self.world.step(5, heard=lambda agent: not agent.pod_name.startswith(f"{name}-0-1"))
            self.safety()

    @rule(
        name=systems,
        what=st.sampled_from(["runs", "system", "pods", "deletions"]),
        code=st.sampled_from([403, 500]),
    )
    def writes_are_refused_or_taken_again(self, name, what, code):
        verb, plural, concerns = {
            "runs": (
                "STATUS",
                "tpuruns",
                lambda run: name in (run["spec"]["system"], run["status"].get("system")),
            ),
            "system": ("STATUS", "tpusystems", lambda system: system["metadata"]["name"] == name),
            "pods": ("POST", "pods", lambda pod: pod["metadata"]["name"].startswith(f"{name}-0-1")),
            "deletions": ("DELETE", "pods", lambda pod: pod["metadata"]["name"].startswith(name)),
        }[what]
        if end := self.refusals.pop((name, what), None):
            end()
        else:
            self.refusals[name, what] = self.world.refuse(verb, plural, concerns, code)
            self.has_refused = True
            self.undeletable |= {name} if what == "deletions" else set()

    @rule(act=st.sampled_from(neighbours.ACTS))
    def a_neighbour_is_hostile(self, act):
        act(self.world, victim="one", topology="2x4")

    @rule(
        steps=st.integers(1, 6),
        seconds=st.sampled_from([0, 1, 1, 20]),
        fresh=st.sets(st.sampled_from(list(WATCHED)), min_size=2),
        lost=st.sets(st.sampled_from(["-0-0-", "-0-1-"]), max_size=1),
        place=st.booleans(),
        crash=st.none()
        | st.tuples(st.sampled_from([*SYSTEMS, *SYSTEMS, UNBOUND]), st.integers(0, 3), st.booleans()),
    )
    def time_passes(self, steps, seconds, fresh, lost, place, crash):
        world = self.world
        for step in range(steps):
            world.now += seconds
            world.run_pods()
            world.run_processes()
            world.exchange(lambda agent: not any(part in agent.pod_name for part in lost))
            world.sync(sorted(fresh))
            for name in [UNBOUND, *reversed(world.systems)]:
                crashes = crash and crash[0] == name and step == steps - 1
                world.api.loses_last_answer = crashes and crash[2]
                world.operate(name, crash[1] if crashes else None, place=place or step % 2 == 0)
                self.safety()

    @rule()
    def things_calm_down(self):
        idling = []
        for _ in range(12):
            self.world.step(1)
            self.safety()
            idling.append({(name, run) for name in SYSTEMS for run in self.runs_that_could_start_on(name)})
        # A refused write is tried again only after a pause.
        self.broken = True
        assert self.has_refused or not set.intersection(*idling), NO_IDLING
        self.broken = False

    def agents_of_members(self, name):
        ids = self.world.status(name).member_ids
        return [
            self.world.agents.get(pod.uid) for pod in self.world.pods(name).values() if pod.slice_id in ids
        ]

    def runs_that_could_start_on(self, name):
        status = self.world.status(name)
        agents = self.agents_of_members(name)
        is_free = status.phase == "Ready" and status.holds("Ready") and not status.active_run
        if not (is_free and all(agent and agent.reachable and agent.running for agent in agents)):
            return []
        return [run.metadata.name for run in self.runs_for(name) if run.status.system in (None, name)]

    def runs_for(self, name):
        labels = self.world.systems[name].metadata.labels
        runs = (run for run in self.world.runs.values() if not run.status.finished)
        status = self.world.status(name)
        is_shrunk = status.pods and len(status.slices) < status.shape.slices
        return [
            run
            for run in runs
            if run.spec.system == name
            or (not run.spec.system and labels == TEAM and (run.spec.min_slices or not is_shrunk))
        ]

    @rule(seconds=st.integers(0, 10**6), api_server=st.booleans(), reconnect=st.integers(0, 40))
    def the_control_plane_is_away(self, seconds, api_server, reconnect):
        self.world.away(seconds, api_server, reconnect)

    @rule(
        name=systems,
        code=st.sampled_from([0, 1]),
        steps=st.integers(0, 3),
        seconds=st.sampled_from([5, 90, 110, 10**5]),
        api_server=st.booleans(),
        reconnect=st.sampled_from([0, 40]),
    )
    def a_run_ends_around_an_absence(self, name, code, steps, seconds, api_server, reconnect):
        """Nothing else happens to this system meanwhile, so there is one right outcome."""
        world, run = self.world, f"run-{len(self.world.runs)}"
        world.submit(run, name, timeoutSeconds=TIMEOUT_SECONDS)
        self.things_calm_down()
        if not (self.is_untroubled(name) and world.status(name).active_run.name == run):
            return
        pods, before = {worker.pod for worker in world.workers(name)}, world.runs[run].status
        programs = [world.agent(worker, name).running for worker in range(len(pods))]
        for processes in programs[:1] if code else programs:
            processes.exit(code)
        for _ in range(steps):
            world.step(1)

        world.away(seconds, api_server, reconnect)
        self.broken = True
        stays = world.status(name).pods and world.status(name).launch
        assert not (stays and any(world.pods(name)[pod].leaving for pod in pods & world.pods(name).keys())), (
            "an absence costs no healthy pod"
        )
        for _ in range(8):
            world.step(1)
        status = world.runs[run].status
        recorded = (status.reason, status.attempt, status.interruptions)
        expected = ("ProgramFailed" if code else "Succeeded", before.attempt, before.interruptions)
        assert recorded == expected, "a run's end is recorded as it happened"
        self.broken = False

    def is_untroubled(self, name):
        world, status = self.world, self.world.status(name)
        agents = self.agents_of_members(name)
        return (
            status.active_run
            and not status.launch.stopping
            and status.holds("Ready")
            and not any(system == name for system, _ in self.refusals)
            and len(agents) == len(world.workers(name))
            and all(agent and agent.reachable and agent.running and agent.running.program for agent in agents)
        )

    @invariant()
    def safety(self):
        world, self.broken = self.world, True
        for name in SYSTEMS:
            status = world.status(name)
            assert not (status.holds("Reconciling") and status.holds("Stalled"))
            system = world.systems[name]
            if (
                system.spec.after_checks == "Release"
                and status.observed_generation == system.metadata.generation
            ):
                assert not (status.holds("Ready") and status.pods), "a gate is Ready only without pods"
            if status.holds("Initialized"):
                pods = frozenset(worker.pod for worker in world.workers(name))
                assert pods in world.passed_together, "these very pods passed together"
            # A restore breaks the rest for a moment by itself. What counts is that the operator mends it.
            if name not in self.restored:
                self.check_members(name)
                self.check_epoch_and_pods(name)
        claims = [
            pool for name in world.systems if not self.restored for pool in world.status(name).held_pools
        ]
        assert len(claims) == len(set(claims)), "no pool is claimed twice"
        assert len(world.starts) == len(set(world.starts)), "one start per attempt"
        places = {
            (agent.running.program.uid, agent.pod_name.partition("-")[0])
            for agent in world.agents.values()
            if agent.reachable and agent.running and agent.running.program
        }
        assert len(places) == len(dict(places)), "a run is on one system at a time"
        running = (agent for agent in world.agents.values() if agent.running and agent.running.program)
        versions = {
            (agent.running.program.uid, agent.running.program.attempt, agent.worker.report.agent)
            for agent in running
        }
        assert len(versions) == len({one[:2] for one in versions}), "an attempt has agents of one release"
        assert not neighbours.trespasses(world), "no name leads to another's objects"
        self.broken = False

    def check_members(self, name):
        world, status = self.world, self.world.status(name)
        ids = [*status.member_ids, *(spare.id for spare in status.spares or ())]
        assert len(ids) == len(set(ids)), "a slice is a member or a spare"
        for pod in world.pods(name).values():
            agent = world.agents.get(pod.uid)
            if agent and agent.reachable and agent.running and agent.running.program and not pod.leaving:
                launch, least = agent.running.launch, world.runs[agent.running.program.name].spec.min_slices
                assert launch.slices >= (least or launch.max_slices), "a run has a size that it can use"
                if name not in self.undeletable:
                    assert status.member_ids[launch.slice_id] == pod.slice_id, "only members run programs"

    def check_epoch_and_pods(self, name):
        world, status = self.world, self.world.status(name)
        assert status.epoch >= self.epochs.get(name, 0), "epochs only grow"
        self.epochs[name] = status.epoch
        pods = world.pods(name).values()
        epochs = dict.fromkeys(status.member_ids, status.epoch) | {
            one.id: one.epoch for one in status.spares or ()
        }
        agents = ((pod, world.agents.get(pod.uid)) for pod in pods if pod.slice_id in epochs)
        alive = [(pod, agent.running) for pod, agent in agents if agent and agent.running and agent.reachable]
        # A spare's pods may be replaced under it, but never a program's.
        stale = [
            pod
            for pod, own in alive
            if own.epoch != epochs[pod.slice_id] and (own.program or not pod.leaving)
        ]
        places = Counter((pod.slice_id, pod.worker_id) for pod in pods if not pod.leaving)
        if name not in self.undeletable:
            assert not stale, "an epoch begins only when the last is dead"
            assert max(places.values(), default=1) == 1, "one pod per worker"

    def teardown(self):
        if getattr(self, "broken", True):
            return
        world = self.world
        for node in world.nodes:
            self.mend(node)
        for agent in world.agents.values():
            agent.reachable = True
        for end in self.refusals.values():
            end()
        rested = 0
        for _ in range(80):
            world.settle().exit_programs().finish_deep_checks().step(20)
            self.safety()
            rested = rested + 1 if self.is_at_rest() else 0
            if rested == 2:
                break
        assert self.is_at_rest(), [system.status.condition("Ready") for system in world.systems.values()]
        asleep = (name for name in SYSTEMS if world.status(name).condition("Ready").reason == "Idle")
        if any(map(self.runs_for, asleep)):
            # It is woken once the other has failed to come up for long enough.
            world.after(deadlines.WAKING.seconds)
            asleep = (name for name in SYSTEMS if world.status(name).condition("Ready").reason == "Idle")
            waiting = (run for name in asleep for run in self.runs_for(name) if run.status.phase == "Queued")
            assert not any(waiting), "no system sleeps while a run that it could take waits"
            self.teardown()
            return
        # A run that waits in vain may still have its timeout ahead of it.
        writes = world.after(TIMEOUT_SECONDS).writes
        # Nor does a spare's next check count, which comes every ten minutes.
        assert world.after(40).writes == writes or world.writes == world.after(40).writes, "the writes stop"
        self.restored, self.undeletable, self.epochs = set(), set(), {}
        self.safety()
        for name in SYSTEMS:
            pods = world.pods(name).values()
            assert all(pod.marked_as == name for pod in pods), "every pod has its labels and its owner"
            assert world.status(name).pods or not pods, "only a system that wants chips holds any"

    def mend(self, node):
        self.world.faults.pop(node, None)
        self.world.change_node(node, ready=True)

    def is_at_rest(self):
        """What the neighbour holds counts as free: it has no use for any of it."""
        world = self.world
        free = len(world.nodes) // 2 - sum(len(world.status(name).held_pools) for name in SYSTEMS)
        for name in SYSTEMS:
            system = world.systems[name]
            status = system.status
            ready_spares = sum(spare.phase == "Ready" for spare in status.spares or ())
            least = status.shape and (status.min_slices or status.shape.slices)
            starved = status.phase == "Pending" and least - len(status.member_pools) - ready_spares > free
            if status.condition("Ready").reason == "SlicesMissing":
                starved = not ready_spares
            at_work = self.runs_for(name)
            if not (status.holds("Ready") or status.holds("Stalled") or starved):
                return False
            if status.launch and status.launch.deep_check:
                return False
            if status.phase == "Ready" and (at_work or system.spec.idle_shutdown_seconds == 0):
                return False
            nobody_waits = all(one.status.phase != "Pending" for one in world.systems.values())
            is_sought = free and nobody_waits and status.holds("Ready") and not status.recovery.avoided
            if is_sought and ready_spares < len(status.spares or ()):
                return False
        return True


def with_only(rules):
    """The other rules become plain methods, which these may still call. Nothing has to come to rest."""

    def plain(name):
        return lambda *arguments: getattr(Cluster, name)(*arguments)

    others = {one.function.__name__ for one in Cluster.setup_state().rules} - set(rules)
    return type("Cluster", (Cluster,), {name: plain(name) for name in others} | {"teardown": lambda _: None})


def explore(examples, seed=0, machine=Cluster):
    options = settings(
        max_examples=examples,
        derandomize=False,
        deadline=None,
        database=None,
        stateful_step_count=30,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: machine()), settings=options)


@pytest.mark.slow
@pytest.mark.parametrize("histories", [15, pytest.param(EXAMPLES, marks=pytest.mark.long)])
def test_the_invariants_hold(histories):
    explore(histories)


def start_without_counting(start):
    def planted(draft, run):
        status = draft.status_of(run).model_copy(update={"attempt": 0})
        draft.run_writes.pop(run.metadata.uid, None)
        start(draft, run.model_copy(update={"status": status}))

    return planted


def restamp(build_conditions):
    return lambda old, *rest: build_conditions(type(old)(), *rest)


def trust_the_catalog(_):
    def host_of(worker):
        places = tuple((x, 2 * worker.status.id + y, 0, 0) for y in (0, 1) for x in (0, 1))
        return verification.HostDevices(
            2 * worker.slice_index + worker.status.id, worker.slice_index, "TPU", places
        )

    return host_of


def record_by_cause(record):
    return lambda draft, run, workers, _, *rest: record(draft, run, workers, draft.stopping.cause, *rest)


def offer_every_pool(_):
    return lambda grants, demand: (pool for pool in grants._pools.names if grants._pools.fits(pool, demand))


def reserve_for_any_system(assign):
    """Also for one that is busy, which then keeps its run from the free ones."""

    def planted(systems, picker, worst):
        ready = {name: replace(one, readiness=Readiness.READY, above=None) for name, one in systems.items()}
        return assign(ready, picker, worst)

    return planted


def first_broken_promise(seed, machine):
    try:
        explore(50, seed, machine)
    except AssertionError as error:
        return str(error)
    return ""


NO_WAIT_FOR_AGENTS = (draft, "_agents_are_missing", lambda _: lambda snapshot: False)
BUGS = {
    "an absence costs no healthy pod": [
        NO_WAIT_FOR_AGENTS,
        (deadlines, "STOP", lambda stop: deadlines.Deadline(deadlines.AfterAbsence.FIRES, stop.seconds)),
    ],
    "a run's end is recorded as it happened": [NO_WAIT_FOR_AGENTS, (outcomes, "_record", record_by_cause)],
    "no pool is claimed twice": [(whole_pools._Grants, "_unclaimed", offer_every_pool)],
    "an epoch begins only when the last is dead": [
        (workers.WorkerState, "stopped", lambda _: True),
        (restore, "has_unknown_epoch", lambda _: lambda draft: False),
    ],
    "one start per attempt": [(attempts, "start", start_without_counting)],
    "a run is on one system at a time": [
        (unbinding, "_attempt_is_over", lambda _: lambda draft, run: True),
        (unbinding, "_is_about_to_start", lambda _: lambda draft, run: False),
    ],
    NO_IDLING: [(dispatcher, "assign", reserve_for_any_system), (Readiness, "reserves", lambda _: True)],
    "a run has a size that it can use": [
        (sizes, "usable_by", lambda _: lambda draft, run: range(1, draft.max_slices + 1))
    ],
    "one pod per worker": [(pod_changes, "unwanted_pods", lambda _: lambda draft: [])],
    "the writes (never )?stop": [
        (summary, "build_conditions", lambda _: restamp(conditions.build_conditions))
    ],
    "these very pods passed together": [
        (verification, "has_passed", lambda _: lambda worker: worker.report is not None),
        (verification, "_host_of", trust_the_catalog),
    ],
}

# Among all rules, these bugs take minutes to find.
ABSENCES = ["things_calm_down", "a_run_ends_around_an_absence"]
RULES = {
    "an absence costs no healthy pod": ABSENCES,
    "a run's end is recorded as it happened": ABSENCES,
    "no pool is claimed twice": ["things_calm_down", "a_pool_comes_or_goes"],
    "a run is on one system at a time": ["things_calm_down", "status_is_lost_while_an_agent_is_out_of_touch"],
    NO_IDLING: ["things_calm_down", "submit", "programs_exit"],
    "a run has a size that it can use": ["things_calm_down", "submit", "a_pool_comes_or_goes"],
}


@pytest.mark.long
@pytest.mark.parametrize("broken_promise", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, broken_promise):
    for owner, name, plant in BUGS[broken_promise]:
        monkeypatch.setattr(owner, name, plant(getattr(owner, name)))

    # A bug may break other promises too, and an exploration ends at the first.
    machine = with_only(RULES[broken_promise]) if broken_promise in RULES else Cluster
    broken = (first_broken_promise(seed, machine) for seed in range(20))
    assert any(re.match(broken_promise, promise) for promise in broken)
