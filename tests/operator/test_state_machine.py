"""Explores the decisions under edits, faults, stale snapshots, lost reports and crashes between writes."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.operator.world import KINDS, World
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator import placer as grants
from tpusystem_operator.decisions.epochs import verification
from tpusystem_operator.decisions.epochs import workers as crew
from tpusystem_operator.decisions.pods import slots as fleet
from tpusystem_operator.decisions.runs import attempts
from tpusystem_operator.decisions.status import conditions, summary
from tpusystem_operator.placement.demand import claims_of

POOLS = ("a", "b", "c")
systems = st.sampled_from(["one", "two"])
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
        {"topology": "3x3"},
        {"topology": "2x4"},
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
    @initialize(pools=st.integers(0, 3), slices=st.tuples(*[st.integers(1, 2)] * 2), head_start=st.booleans())
    def begin(self, pools, slices, head_start):
        self.world, self.epochs, self.broken = World(), {}, False
        for pool in POOLS[:pools]:
            self.world.add_pool(pool, topology="2x4")
        for name, count in zip(("one", "two"), slices, strict=True):
            self.world.apply(name, topology="2x4", slices=count)
        if head_start:
            self.world.submit("first", "one", maxRestarts=2).settle()

    @rule(name=systems, edit=edits)
    def edit(self, name, edit):
        self.world.apply(name, **edit)

    @rule(name=systems, start=st.sampled_from(["Fresh", "Warm"]))
    def submit(self, name, start):
        self.world.submit(f"run-{len(self.world.runs)}", name, start=start, maxRestarts=1)

    @rule(choice=choices)
    def cancel(self, choice):
        for name in pick(self.world.runs, choice):
            self.world.cancel(name)

    @rule(choice=choices, code=st.sampled_from([0, 1]))
    def programs_exit(self, choice, code):
        for processes in pick(self.world.programs(), choice) if code else self.world.programs():
            processes.exit(code)

    @rule(choice=choices, harm=st.sampled_from(["crash", "delete", "restart", "cut off"]))
    def harm_a_worker(self, choice, harm):
        for system, pod in pick(self.world.all_pods(), choice):
            agent = self.world.agents.get(pod.uid)
            if harm == "delete":
                self.world.delete_pod(system, pod.name)
            elif harm == "restart":
                self.world.kill_agent(system, pod)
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

    @rule(pool=st.sampled_from(POOLS))
    def a_pool_comes_or_goes(self, pool):
        if f"{pool}-0" in self.world.nodes:
            self.world.remove_pool(pool)
        else:
            self.world.add_pool(pool, topology="2x4")

    @rule(choice=choices, age=choices)
    def a_report_arrives_again(self, choice, age):
        for system, pod in pick(self.world.all_pods(), choice):
            if agent := self.world.agents.get(pod.uid):
                self.world.hear(system, agent, *pick(agent.sent, age))

    @rule(
        steps=st.integers(1, 6),
        seconds=st.sampled_from([0, 1, 1, 20]),
        fresh=st.sets(st.sampled_from(KINDS), min_size=2),
        lost=st.sets(st.integers(0, 1), max_size=1),
        crash=st.none() | st.tuples(systems, st.integers(0, 3)),
    )
    def time_passes(self, steps, seconds, fresh, lost, crash):
        for step in range(steps):
            self.world.now += seconds
            self.world.run_pods()
            self.world.run_processes()
            self.world.exchange(lambda agent: agent.pod.worker_id not in lost)
            self.world.sync(fresh)
            for name in ("two", "one"):
                self.world.operate(
                    name, crash[1] if crash and crash[0] == name and step == steps - 1 else None
                )
                self.safety()

    @rule()
    def things_calm_down(self):
        for _ in range(12):
            self.world.step(1)
            self.safety()

    @invariant()
    def safety(self):
        world, self.broken = self.world, True
        for name, system in world.systems.items():
            status = system.status
            assert status.epoch >= self.epochs.get(name, 0), "epochs only grow"
            self.epochs[name] = status.epoch
            assert not (status.holds("Reconciling") and status.holds("Stalled"))
            if status.holds("Initialized"):
                pods = frozenset(worker.pod for worker in world.workers(name))
                assert pods in world.passed_together, "these very pods passed together"
            seats = Counter(
                (pod.slice_id, pod.worker_id) for pod in world.pods[name].values() if not pod.leaving
            )
            assert max(seats.values(), default=1) == 1, "one pod a worker"
            agents = (world.agents.get(pod.uid) for pod in world.pods[name].values())
            alive = {agent.running.epoch for agent in agents if agent and agent.running and agent.reachable}
            assert alive <= {status.epoch}, "an epoch begins only when the last is dead"
        claims = [pool for system in world.systems.values() for pool in claims_of(system)]
        assert len(claims) == len(set(claims)), "no pool is claimed twice"
        assert len(world.starts) == len(set(world.starts)), "one start an attempt"
        self.broken = False

    def teardown(self):
        if getattr(self, "broken", True):
            return
        world = self.world
        for node in world.nodes:
            self.mend(node)
        for agent in world.agents.values():
            agent.reachable = True
        for _ in range(60):
            for processes in world.settle().programs():
                processes.exit(0)
            world.step(20)
            self.safety()
            if self.is_at_rest():
                break
        assert self.is_at_rest(), [system.status.condition("Ready") for system in world.systems.values()]
        writes = world.after(3).writes
        assert world.after(40).writes == writes, "the writes stop"

    def mend(self, node):
        self.world.faults.pop(node, None)
        self.world.change_node(node, ready=True)

    def is_at_rest(self):
        world = self.world
        free = len(world.nodes) // 2 - sum(len(claims_of(system)) for system in world.systems.values())
        for name, system in world.systems.items():
            status = system.status
            starved = status.phase == "Pending" and status.shape.slices - len(claims_of(system)) > free
            at_work = any(run.spec.system == name and not run.status.finished for run in world.runs.values())
            if not (status.holds("Ready") or status.holds("Stalled") or starved):
                return False
            if status.phase == "Ready" and (at_work or system.spec.idle_shutdown_seconds == 0):
                return False
        return True


def explore(examples):
    options = settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        stateful_step_count=30,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Cluster, settings=options)


def test_the_invariants_hold():
    explore(150)


def start_without_counting(start):
    def planted(draft, run):
        status = draft.status_of(run).model_copy(update={"attempt": 0})
        draft.run_writes.pop(run.metadata.uid, None)
        start(draft, run.model_copy(update={"status": status}))

    return planted


def forget_strays(_):
    return lambda draft: None


def restamp(restate):
    return lambda old, *rest: restate(type(old)(), *rest)


def trust_the_catalog(_):
    def host_of(member):
        places = tuple((x, 2 * member.worker.id + y, 0, 0) for y in (0, 1) for x in (0, 1))
        return verification.HostDevices(
            2 * member.slice_id + member.worker.id, member.slice_id, "TPU", places
        )

    return host_of


BUGS = {
    "no pool is claimed twice": [(grants, "claims_of", lambda _: lambda system: ())],
    "an epoch begins only when the last is dead": [(crew.WorkerState, "stopped", lambda _: True)],
    "one start an attempt": [(attempts, "start", start_without_counting)],
    "one pod a worker": [(fleet, "remove_strays", forget_strays)],
    "the writes stop": [(summary, "restate", lambda _: restamp(conditions.restate))],
    "these very pods passed together": [
        (verification, "has_passed", lambda _: lambda member: member.report is not None),
        (verification, "_host_of", trust_the_catalog),
    ],
}


@pytest.mark.parametrize("broken_promise", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, broken_promise):
    for owner, name, plant in BUGS[broken_promise]:
        monkeypatch.setattr(owner, name, plant(getattr(owner, name)))

    with pytest.raises(AssertionError, match=broken_promise):
        explore(150)
