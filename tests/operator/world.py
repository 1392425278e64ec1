"""A cluster in memory, around the real `decide`, `Placer` and agent protocol.

What is true (`systems`, `runs`, `pods`, `nodes`) is kept apart from what the operator has seen, so
a test can let the two drift, and can stop the operator between any two writes.
"""

import contextlib
import itertools
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

from tests.operator.scripted import Agent, finish
from tpusystem.api.common import Metadata
from tpusystem.api.run import RunSpec, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import SystemSpec
from tpusystem.model import labels
from tpusystem.model.reports import Stage
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import HostDevices
from tpusystem_operator.agents.sessions import latest
from tpusystem_operator.decisions.decide import decide
from tpusystem_operator.decisions.snapshot import Defaults, Memory, Snapshot
from tpusystem_operator.facts import CONTACT_SECONDS, LastReport, Node, Pod
from tpusystem_operator.kube.cache import key_of
from tpusystem_operator.placer import Placer
from tpusystem_operator.resolved_spec import shape_of

KINDS = ("systems", "runs", "pods", "nodes")


class Interrupted(Exception):
    """A write met a conflict, or the operator crashed."""


class Operator:
    """All that is lost when the operator restarts. It stands in for the cache, too."""

    def __init__(self, world):
        self.started = world.now
        self.systems, self.runs, self.nodes, self.pods = {}, {}, {}, defaultdict(dict)
        self.heard, self.orders = defaultdict(dict), defaultdict(dict)
        self.memory = defaultdict(Memory)
        self.tenants = {}
        self.grants = Placer(self, SimpleNamespace(nodes=lambda: set(world.occupied)))

    def pods_of(self, system):
        return self.pods[system.metadata.name]


class World:
    def __init__(self):
        self.now = 1_000_000.0
        self.systems, self.runs, self.nodes, self.pods = {}, {}, {}, defaultdict(dict)
        self.agents, self.places, self.occupied = {}, {}, set()
        self.faults, self.stuck, self.rates = {}, {}, {}
        """By node: what its runtime fails with, the stage that it hangs in, and its matmul rate."""
        self.starts, self.passed_together, self.events, self.writes = [], set(), [], 0
        self.defaults = Defaults("image", "agent")
        self._numbers = itertools.count(1)
        self._writes_left = None
        self.restart_operator()

    # What users and the cloud do.

    def add_pool(self, name, accelerator="v5e", topology="4x4", nodes=None, chips=None, **node_fields):
        shape = resolve_shape(accelerator, topology, chips)
        known = {
            labels.ACCELERATOR: shape.generation.label,
            labels.TOPOLOGY: topology,
            labels.NODE_POOL: name,
        }
        known |= node_fields.pop("labels", {})
        for index in range(nodes or shape.hosts):
            self.nodes[f"{name}-{index}"] = Node(
                f"{name}-{index}", known, shape.chips_per_host, **node_fields
            )
            # On hardware, neither a host's place nor its process index follows from its worker id.
            self.places[f"{name}-{index}"] = (shape, (index + 1) % shape.hosts)
        return self

    def remove_pool(self, name):
        for node in [node for node in self.nodes.values() if node.pool == name]:
            self.lose_node(node.name)
            del self.nodes[node.name]

    def change_node(self, name, **changes):
        self.nodes[name] = replace(self.nodes[name], **changes)

    def lose_node(self, name):
        self.change_node(name, ready=False)
        for system, pod in self.all_pods():
            if pod.node == name:
                self.kill_agent(system, pod)

    def kill_agent(self, system, pod):
        if self.agents.pop(pod.uid, None) and (heard := self.operator.heard[system].get(pod.uid)):
            self.operator.heard[system][pod.uid] = replace(heard, hung_up=True)

    def apply(self, name="demo", **spec):
        old = self.systems.get(name)
        base = old.spec.to_resource() if old else {"accelerator": "v5e", "topology": "4x4"}
        metadata = old.metadata if old else self._metadata(name, generation=0)
        metadata = metadata.model_copy(update={"generation": metadata.generation + 1})
        system = TPUSystem(metadata=metadata, spec=SystemSpec.model_validate(base | spec))
        self._store(self.systems, system.model_copy(update={"status": old.status}) if old else system)
        return self

    def annotate(self, key, value, name="demo"):
        system = self.systems[name]
        metadata = system.metadata.model_copy(update={"annotations": {key: value}})
        self._store(self.systems, system.model_copy(update={"metadata": metadata}))
        return self

    def submit(self, name, system="demo", **spec):
        spec = RunSpec.model_validate({"system": system, "command": ["python", "main.py"], **spec})
        self._store(self.runs, TPURun(metadata=self._metadata(name), spec=spec))
        return self

    def cancel(self, name):
        run = self.runs[name]
        self._store(self.runs, run.model_copy(update={"spec": run.spec.model_copy(update={"cancel": True})}))
        return self

    def delete_pod(self, system, name):
        pod = self.pods[system].get(name)
        if pod and not pod.leaving:
            self.pods[system][name] = replace(pod, deletion_deadline=self.now + 30)

    # What there is to see.

    def status(self, name="demo"):
        return self.systems[name].status

    def workers(self, name="demo"):
        return [worker for entry in self.status(name).slices or () for worker in entry.workers or ()]

    def agent(self, worker, name="demo"):
        return self.agents[self.pods[name][self.workers(name)[worker].pod].uid]

    def pools(self, name="demo"):
        return [pool for entry in self.status(name).slices or () for pool in entry.node_pools or ()]

    def all_pods(self):
        return [(system, pod) for system, pods in self.pods.items() for pod in pods.values()]

    def programs(self):
        running = (agent.running for agent in self.agents.values())
        return [processes for processes in running if processes and processes.program]

    # The operator.

    def restart_operator(self):
        self.operator = Operator(self)
        self.sync()

    def sync(self, kinds=KINDS):
        seen = self.operator
        if "systems" in kinds:
            seen.systems = {key_of(system): system for system in self.systems.values()}
        if "runs" in kinds:
            seen.runs = dict(self.runs)
        if "nodes" in kinds:
            seen.nodes = dict(self.nodes)
        for name in self.systems if "pods" in kinds else ():
            gone = {pod.name: replace(pod, gone=True) for pod in seen.pods[name].values()}
            seen.pods[name] = gone | self.pods[name]

    def snapshot(self, system):
        seen, name = self.operator, system.metadata.name
        return Snapshot(
            now=self.now,
            system=system,
            defaults=self.defaults,
            pods=dict(seen.pods[name]),
            nodes=seen.nodes,
            heard=seen.heard[name],
            runs=[run for run in seen.runs.values() if run.spec.system == name],
            offer=lambda: seen.grants.offer_for(system, self.now),
            memory=seen.memory[name],
            listening_since=seen.started,
        )

    def operate(self, name, crash_after=None):
        """One pass. With `crash_after`, the operator gets only that many writes done, and restarts."""
        self._writes_left = crash_after
        with contextlib.suppress(Interrupted):
            for system in [one for one in self.operator.systems.values() if one.metadata.name == name]:
                self._carry_out(system, decide(self.snapshot(system)))
        if crash_after is not None:
            self.restart_operator()

    def _carry_out(self, system, decision):
        seen, name = self.operator, system.metadata.name
        for write in decision.run_writes:
            seen.runs[write.run.metadata.name] = self._write_status(self.runs, write.run, write.status)
        if decision.status is not system.status:
            seen.systems[key_of(system)] = self._write_status(self.systems, system, decision.status)
        seen.memory[name], seen.orders[name] = decision.memory, decision.orders
        self.events += decision.events
        for pod in decision.deletions:
            self._spend_a_write()
            self.delete_pod(name, pod.name)
            self._note_pod(name, pod.name)
        for new in decision.creations:
            self._spend_a_write()
            pod = Pod(new.name, f"pod-{next(self._numbers)}", new.slice_id, new.worker_id)
            self.pods[name].setdefault(new.name, replace(pod, gated=new.gated, pinned_to=new.pool))
            self._note_pod(name, new.name)
        for ungate in decision.ungates:
            self._spend_a_write()
            if (pod := self.pods[name].get(ungate.pod.name)) and pod.gated:
                self.pods[name][pod.name] = replace(
                    pod, gated=False, pinned_to=ungate.pool, keeps_off=ungate.keep_off
                )
                self._note_pod(name, pod.name)
        for run in decision.expired_runs:
            self._spend_a_write()
            self.runs.pop(run.name, None)
        if not decision.status.launch:
            seen.pods[name] = {pod.name: pod for pod in seen.pods[name].values() if not pod.gone}

    def _note_pod(self, system, name):
        if name in self.pods[system]:
            self.operator.pods[system][name] = self.pods[system][name]

    def _write_status(self, store, read, status):
        self._spend_a_write()
        stored = store.get(read.metadata.name)
        if stored is None or stored.metadata.resource_version != read.metadata.resource_version:
            raise Interrupted
        # Through JSON, as it would go, so that nothing is remembered that status cannot hold.
        return self._store(
            store, read.model_copy(update={"status": type(status).model_validate(status.to_resource())})
        )

    def _spend_a_write(self):
        if self._writes_left is not None:
            if self._writes_left == 0:
                raise Interrupted
            self._writes_left -= 1
        self.writes += 1

    def _store(self, store, resource):
        metadata = resource.metadata.model_copy(update={"resource_version": str(next(self._numbers))})
        store[metadata.name] = resource.model_copy(update={"metadata": metadata})
        return store[metadata.name]

    def _metadata(self, name, **more):
        number = next(self._numbers)
        return Metadata(name=name, uid=f"{name}-{number}", creation_timestamp=int(self.now) + number, **more)

    # The scheduler, the kubelets and the agents.

    def run_pods(self):
        for system, pod in self.all_pods():
            node = self.nodes.get(pod.node)
            if pod.node and not node:
                del self.pods[system][pod.name]
            elif pod.leaving and (not node or node.ready):
                self._terminate(system, pod)
            elif not pod.node and not pod.gated:
                self._schedule(system, pod)
            elif node and node.ready and pod.uid not in self.agents:
                self.agents[pod.uid] = Agent(self.systems[system].metadata.uid, pod, self.starts)

    def _terminate(self, system, pod):
        if agent := self.agents.get(pod.uid):
            finish(agent.worker.terminate())
            self.hear(system, agent, agent.worker.report)
        self.kill_agent(system, pod)
        del self.pods[system][pod.name]

    def _schedule(self, system, pod):
        status = self.status(system)
        taken = {other.node for _, other in self.all_pods()} | self.occupied
        taken |= {entry.node for entry in status.recovery.avoided}
        fitting = (
            node.name
            for node in self.nodes.values()
            if status.shape and self.places[node.name][0] == shape_of(status.shape)
            if node.ready and not node.taints and node.name not in taken
            if pod.pinned_to in (None, node.pool) and node.pool not in pod.keeps_off
        )
        node = next(fitting, None)
        address = f"10.0.0.{pod.uid}" if node else None
        self.pods[system][pod.name] = replace(
            pod, node=node, address=address, unschedulable=None if node else "no node"
        )

    def run_processes(self):
        worlds = defaultdict(list)
        for agent in self.agents.values():
            if (processes := agent.running) and processes.stopping:
                processes.end()
            elif processes and not processes.program:
                worlds[processes.launch.coordinator, processes.wanted_round].append(processes)
        for peers in worlds.values():
            healthy = [processes for processes in peers if self._gets_on(processes)]
            if len(healthy) == peers[0].launch.world_size:
                self._pass_the_checks(healthy)

    def _gets_on(self, processes):
        node, report = processes.agent.pod.node, processes.agent.worker.report
        if processes.finished_round == processes.wanted_round:
            return False
        if node in self.faults and not report.fault:
            processes.tell(fault=self.faults[node])
        stage = self.stuck.get(node, Stage.CHECKING_TOGETHER)
        if report.stage is not stage:
            processes.tell(stage=stage)
        return not processes.agent.worker.report.fault and node not in self.stuck

    def _pass_the_checks(self, peers):
        self.passed_together.add(frozenset(processes.agent.pod.name for processes in peers))
        for processes in peers:
            launch, node = processes.launch, processes.agent.pod.node
            shape, place = self.places[node]
            devices = shape.host_coordinates(shape.host_origin(place))
            processes.finished_round = processes.wanted_round
            processes.tell(
                stage=Stage.VERIFIED,
                checked_round=processes.finished_round,
                host=HostDevices(
                    launch.world_size - 1 - launch.rank, 0, shape.generation.device_kind, devices
                ),
                rates={"Matmul": self.rates.get(node, 1e12), "AllReduce": 1e10},
            )

    def hear(self, system, agent, report):
        heard = self.operator.heard[system]
        old = heard.get(agent.pod.uid)
        since = old.since if old and self.now - old.at < CONTACT_SECONDS else self.now
        heard[agent.pod.uid] = LastReport(latest(old, report, self.now), self.now, since)

    def exchange(self, chosen=lambda agent: True):
        for system, pod in self.all_pods():
            agent = self.agents.get(pod.uid)
            if agent and agent.reachable and chosen(agent):
                if order := self.operator.orders[system].get(pod.uid):
                    agent.obey(order)
                agent.sent.append(agent.worker.report)
                self.hear(system, agent, agent.worker.report)

    # Time.

    def step(self, seconds=0.0):
        self.now += seconds
        self.run_pods()
        self.run_processes()
        self.exchange()
        self.sync()
        for name in self.systems:
            self.operate(name)
        return self

    def settle(self):
        """Until nothing more happens without time passing."""
        quiet = 0
        for _ in range(200):
            before = self.writes, dict(self.operator.memory)
            self.step()
            quiet = quiet + 1 if (self.writes, self.operator.memory) == before else 0
            if quiet == 4:
                return self
        raise AssertionError("the writes never stop")

    def after(self, seconds):
        """Agents stay in touch meanwhile."""
        self.settle()
        while seconds > 0:
            self.step(min(seconds, 20))
            seconds -= 20
        return self.settle()


def ready(topology="4x4", pools=("a",), **spec):
    world = World()
    for pool in pools:
        world.add_pool(pool, topology=topology)
    assert world.apply(topology=topology, **spec).settle().status().phase == "Ready"
    return world
