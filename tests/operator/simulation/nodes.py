"""The nodes of the cluster in memory: its scheduler, its kubelets, and the runtimes behind the agents."""

from collections import defaultdict

from tests.operator.simulation.agents import Agent, finish
from tpusystem.api.common import rfc3339
from tpusystem.model import labels
from tpusystem.model.reports import Attempt, Evidence, Fault, Reason, Stage
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import HostDevices
from tpusystem_operator.kube import parse
from tpusystem_operator.manifests import bundle
from tpusystem_operator.placement.matching import Constraints

WITHOUT_UPDATES = "without updates"
"""In place of a digest, for the agent of a release that could not update itself."""


class Nodes:
    def __init__(self, api):
        self.api = api
        self.nodes, self.places, self.agents = {}, {}, {}
        self.faults, self.stuck, self.rates = {}, {}, {}
        """By node: what its runtime fails with, the stage that it hangs in, and its matmul rate."""
        self.starts, self.passed_together = [], set()
        self.set_ups, self.cannot_set_up = [], set()
        self.cannot_update = {}
        """By node: why its agent's updates fail."""
        self.unpullable, self.ignoring_sigterm = set(), set()
        """Images, and the names of pods."""

    def record_report(self, agent, report):
        raise NotImplementedError

    def hang_up(self, pod_uid):
        raise NotImplementedError

    def add_pool(self, name, accelerator="v5e", topology="4x4", nodes=None, chips=None, taints=(), **more):
        shape = resolve_shape(accelerator, topology, chips)
        known = {
            labels.ACCELERATOR: shape.generation.label,
            labels.TOPOLOGY: topology,
            labels.NODE_POOL: name,
        }
        for index in range(nodes or shape.hosts):
            node = f"{name}-{index}"
            if node not in self.nodes:
                created = {"creationTimestamp": rfc3339(int(self.api.clock()))}
                raw = {
                    "metadata": {"name": node, "labels": known | more.get("labels", {})} | created,
                    "spec": {"taints": list(taints)},
                    "status": {"allocatable": {labels.TPU_RESOURCE: str(shape.chips_per_host)}},
                }
                self.api.store("nodes", raw)
            self.change_node(node, ready=True)
            # On hardware, neither a host's place nor its process index follows from its worker id.
            self.places[node] = (shape, (index + 1) % shape.hosts)
        return self

    def remove_pool(self, name):
        for node in [node.name for node in self.nodes.values() if node.pool == name]:
            self.lose_node(node)
            self.api.store("nodes", self.api.objects["nodes"][None, node], deleted=True)
            del self.nodes[node]

    def change_node(self, name, ready):
        conditions = [{"type": "Ready", "status": str(ready)}]
        raw = self.api.change(
            "nodes", self.api.objects["nodes"][None, name], status={"conditions": conditions}
        )
        self.nodes[name] = parse.node(raw)

    def lose_node(self, name):
        self.change_node(name, ready=False)
        for uid in [uid for uid, agent in self.agents.items() if agent.node == name]:
            self.kill_agent(uid)

    def kill_agent(self, pod_uid):
        if self.agents.pop(pod_uid, None):
            self.hang_up(pod_uid)

    def place(self, count):
        """A busy scheduler, which gets to the oldest pods alone."""
        pods = list(self.api.objects["pods"].values())
        taken = {pod["spec"].get("nodeName") for pod in pods}
        for pod in [pod for pod in pods if not pod["spec"].get("nodeName")][:count]:
            taken.add(self._schedule(pod, taken))

    def run_pods(self):
        pods = self.api.objects["pods"]
        taken = {pod["spec"].get("nodeName") for pod in pods.values()}
        for pod in list(pods.values()):
            metadata, name = pod["metadata"], pod["spec"].get("nodeName")
            if name is None:
                if not pod["spec"].get("schedulingGates"):
                    taken.add(self._schedule(pod, taken))
            elif name not in self.nodes:
                self.api.store("pods", pod, deleted=True)
            elif not self.nodes[name].ready:
                continue
            elif "deletionTimestamp" in metadata:
                self._terminate(pod)
            elif metadata["uid"] not in self.agents:
                self._start(pod)

    def _schedule(self, pod, taken):
        wanted = pod["spec"]["containers"][0]["resources"]["limits"][labels.TPU_RESOURCE]
        constraints = Constraints.of(pod["spec"])
        free = (node for node in self.nodes.values() if node.name not in taken and node.chips >= wanted)
        node = next((node.name for node in free if constraints.admits(node)), None)
        if node:
            status = {"conditions": [], "podIP": f"10.0.0.{pod['metadata']['uid']}"}
            self.api.change("pods", pod, spec={"nodeName": node}, status=status)
        else:
            message = "0 nodes are available: no node. preemption: 0 nodes are available: no victims."
            condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
            self.api.change("pods", pod, status={"conditions": [condition]})
        return node

    def _start(self, pod):
        container = pod["spec"]["containers"][0]
        if container["name"] != labels.WORKER_CONTAINER:
            return
        pulls = container["image"] not in self.unpullable
        state = {"running": {}} if pulls else {"waiting": {"reason": "ImagePullBackOff"}}
        status = {"name": container["name"], "state": state}
        if pulls and "running" in (old := [*pod["status"].get("containerStatuses", ()), {}][0]).get(
            "state", ()
        ):
            ending = {"reason": "Error", "finishedAt": rfc3339(self.api.clock())}
            status |= {"lastState": {"terminated": ending}, "restartCount": old.get("restartCount", 0) + 1}
        self.api.change("pods", pod, status={"containerStatuses": [status]})
        if pulls:
            uid, name, node = pod["metadata"]["uid"], pod["metadata"]["name"], pod["spec"]["nodeName"]
            version = bundle.digest_in(container["command"]).replace(WITHOUT_UPDATES, "")
            system = parse.owner(pod).uid
            self.agents[uid] = Agent(system, self.starts, uid, name, node, self.api.clock, version)

    def _terminate(self, pod):
        metadata = pod["metadata"]
        if metadata["name"] in self.ignoring_sigterm:
            if self.api.clock() < parse.unix_time(metadata["deletionTimestamp"]):
                return
        elif agent := self.agents.get(metadata["uid"]):
            finish(agent.worker.terminate())
            if agent.reachable:
                self.record_report(agent, agent.worker.report)
        self.kill_agent(metadata["uid"])
        self.api.store("pods", pod, deleted=True)

    def run_processes(self):
        for agent in self.agents.values():
            agent.update(self.cannot_update.get(agent.node))
        worlds = defaultdict(list)
        for agent in self.agents.values():
            if (processes := agent.running) and processes.stopping:
                processes.end()
            elif processes and processes.set_up:
                self._set_up(processes)
            elif processes and not processes.program:
                worlds[processes.launch.coordinator, processes.epoch, processes.wanted_round].append(
                    processes
                )
        for peers in worlds.values():
            healthy = [processes for processes in peers if self._gets_on(processes)]
            if len(healthy) == peers[0].launch.world_size:
                self._pass_the_checks(healthy)

    def _set_up(self, processes):
        program, agent = processes.set_up, processes.agent
        if agent.node in self.cannot_set_up:
            processes.end(fault=Fault(Reason.START_FAILED, Evidence.OWN, "could not install it"))
        elif not agent.worker.report.attempt.prepared:
            self.set_ups.append((agent.pod_name, program.setup))
            processes.update_report(
                attempt=Attempt(program.uid, program.attempt, prepared=True, awaits_peers=True)
            )

    def _gets_on(self, processes):
        node, report = processes.agent.node, processes.agent.worker.report
        if processes.finished_round == processes.wanted_round:
            return False
        if node in self.faults and not report.fault:
            processes.update_report(fault=self.faults[node])
        stage = self.stuck.get(node, Stage.CHECKING_TOGETHER)
        if report.stage is not stage:
            processes.update_report(stage=stage)
        return not processes.agent.worker.report.fault and node not in self.stuck

    def _pass_the_checks(self, peers):
        self.passed_together.add(frozenset(processes.agent.pod_name for processes in peers))
        for processes in peers:
            launch, node = processes.launch, processes.agent.node
            shape, place = self.places[node]
            devices = shape.host_coordinates(shape.host_origin(place))
            processes.finished_round = processes.wanted_round
            processes.update_report(
                stage=Stage.VERIFIED,
                checked_round=processes.finished_round,
                host=HostDevices(
                    launch.world_size - 1 - launch.rank,
                    launch.slice_id,
                    shape.generation.device_kind,
                    devices,
                ),
                rates={"Matmul": self.rates.get(node, 1e12), "AllReduce": 1e10},
            )
