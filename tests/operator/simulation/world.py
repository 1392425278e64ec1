"""A cluster in memory, around the real controller and the agents' real protocol code.

What is true is kept apart from what the operator has seen, so a test can let the two drift, and can
stop the operator between any two writes. Systems and runs go by their names, whatever their namespaces.
"""

import itertools
from dataclasses import replace

from tests.operator.simulation.api_server import ApiServer
from tests.operator.simulation.cubes import Cubes
from tests.operator.simulation.operator import WATCHED, Operator
from tpusystem.api.common import rfc3339
from tpusystem.api.run import TPURun
from tpusystem.api.suspect import TPUSuspect
from tpusystem.model import labels
from tpusystem.model.deep_checks import DeepCheckReport
from tpusystem_operator.decisions.state.snapshot import Defaults
from tpusystem_operator.facts import Key, owner_of
from tpusystem_operator.kube import parse
from tpusystem_operator.kube.cache import unbound_key
from tpusystem_operator.kube.client import ApiError

UNBOUND = unbound_key("default").name
TEAM = {"team": "a"}


class World(Cubes):
    def __init__(self, agent="agent", dynamic_slicing=False):
        self.now, self.dynamic_slicing, self.slices_lag = 1_000_000.0, dynamic_slicing, False
        super().__init__(ApiServer(lambda: self.now))
        self.events, self.defaults = [], Defaults("image", agent)
        self._numbers, self._parsed = itertools.count(1), {}
        self.restart_operator()

    # What users do.

    def apply(self, name="demo", namespace="default", metadata=None, **spec):
        if old := self.raw("tpusystems", name):
            generation = old["metadata"]["generation"] + 1
            self.api.change("tpusystems", old, spec=spec, metadata={"generation": generation})
        else:
            spec = {"accelerator": "v5e", "topology": "4x4"} | spec
            self.api.store(
                "tpusystems", {"metadata": self._metadata(name, namespace, metadata), "spec": spec}
            )
        return self

    def annotate(self, key, value, name="demo"):
        self.api.change("tpusystems", self.raw("tpusystems", name), metadata={"annotations": {key: value}})
        return self

    def label(self, name, **labels):
        self.api.change("tpusystems", self.raw("tpusystems", name), metadata={"labels": labels})
        return self

    def submit(self, name, system="demo", namespace="default", metadata=None, **spec):
        """`system` is a name, or the labels to select by."""
        is_name = isinstance(system, str)
        where = {"system": system} if is_name else {"system": "", "systemSelector": {"matchLabels": system}}
        spec = {**where, "command": ["python", "main.py"], **spec}
        self.api.store("tpuruns", {"metadata": self._metadata(name, namespace, metadata), "spec": spec})
        return self

    def edit_run(self, name, **spec):
        run = self.raw("tpuruns", name)
        self.api.change("tpuruns", run, spec=spec, metadata={"generation": run["metadata"]["generation"] + 1})
        return self

    def cancel(self, name):
        return self.edit_run(name, cancel=True)

    def delete_pod(self, name):
        if pod := self.raw("pods", name):
            self.api.delete_pod(pod)
        return self

    def add_pod(self, name, node, namespace="default", **metadata):
        """Another workload's, which takes the node's chips. Without a node it stays pending."""
        container = {"name": "main", "resources": {"limits": {labels.TPU_RESOURCE: "4"}}}
        place = {"nodeName": node} if node else {"schedulingGates": [{"name": "example.com/never"}]}
        spec = {"containers": [container], **place}
        metadata = {"name": name, "namespace": namespace, **metadata}
        return self.api.store("pods", {"kind": "Pod", "metadata": metadata, "spec": spec})

    def delete_system(self, name="demo"):
        """With its pods, as the garbage collector would."""
        for pod in self.pods(name):
            self.delete_pod(pod)
        self.api.store("tpusystems", self.raw("tpusystems", name), deleted=True)
        return self

    def judge(self, suspect, verdict):
        raw = self.raw("tpususpects", suspect.metadata.name)
        generation = raw["metadata"]["generation"] + 1
        self.api.change("tpususpects", raw, spec={"verdict": verdict}, metadata={"generation": generation})
        return self

    def restore_status(self, status, name="demo"):
        """As from a backup. `status` is raw, and empty for one that was wiped."""
        self.api.store("tpusystems", self.raw("tpusystems", name) | {"status": status})
        return self

    def refuse(self, verb, plural, when=lambda raw: True, status=403, message="denied by policy"):
        """Returns the function that ends it."""

        def admit(*request):
            if request[:2] == (verb, plural) and when(request[2]):
                raise ApiError(status, message)

        self.api.admission.append(admit)
        return lambda: self.api.admission.remove(admit)

    def _metadata(self, name, namespace, more=None):
        number = next(self._numbers)
        identity = {"name": name, "namespace": namespace, "uid": f"{name}-{number}", "generation": 1}
        return identity | {"creationTimestamp": rfc3339(int(self.now) + number)} | (more or {})

    # What there is to see.

    def raw(self, plural, name):
        return next((raw for (_, own), raw in self.api.objects[plural].items() if own == name), None)

    @property
    def systems(self):
        return self._view("tpusystems", parse.system)

    @property
    def runs(self):
        return self._view("tpuruns", TPURun.model_validate)

    @property
    def suspects(self):
        return list(self._view("tpususpects", TPUSuspect.model_validate).values())

    @property
    def writes(self):
        return self.api.writes

    def pods(self, name="demo"):
        owner = owner_of(self.systems[name])
        pods = self._view("pods", lambda raw: (own := parse.owner(raw)) and (own, parse.pod(raw, own)))
        return {name: found[1] for name, found in pods.items() if found and found[0] == owner}

    def status(self, name="demo"):
        return self.systems[name].status

    def workers(self, name="demo"):
        return [worker for entry in self.status(name).slices or () for worker in entry.workers or ()]

    def agent(self, worker, name="demo"):
        return self.agents[self.pods(name)[self.workers(name)[worker].pod].uid]

    def pools(self, name="demo"):
        return [pool for entry in self.status(name).slices or () for pool in entry.node_pools or ()]

    def programs(self):
        running = (agent.running for agent in self.agents.values())
        return [processes for processes in running if processes and processes.program]

    def exit_programs(self, code=0, of=None):
        for processes in self.programs():
            if of in (None, processes.program.name):
                processes.exit(code)
        return self

    def finish_deep_checks(self):
        for processes in filter(None, (agent.running for agent in self.agents.values())):
            if processes.deep_check:
                processes.update_report(deep_check=DeepCheckReport(finished=True, steps=100))
        return self

    def running(self):
        """The system of each run that has a process."""
        names = {processes.program.name for processes in self.programs()}
        return {name: self.runs[name].system for name in sorted(names)}

    def _view(self, plural, read):
        view = {}
        for (_, name), raw in self.api.objects[plural].items():
            version = raw["metadata"]["resourceVersion"]
            if version not in self._parsed:
                self._parsed[version] = read(raw)
            view[name] = self._parsed[version]
        return view

    # The operator.

    def restart_operator(self):
        self.operator = Operator(self.api, self.defaults, self.events, self.dynamic_slicing)
        return self

    def upgrade_operator(self, agent="newer"):
        self.defaults = replace(self.defaults, agent=agent)
        return self.restart_operator()

    def sync(self, plurals=WATCHED):
        self.operator.sync(plurals if self.slices_lag else [*plurals, "slices"])

    def operate(self, name=None, crash_after=None, place=True):
        """One pass of a system, of `UNBOUND`, or of all. It restarts after `crash_after` writes."""
        keys = [Key(*key) for key in self.api.objects["tpusystems"] if name in (None, key[1])]
        keys += [key for key in self.operator.queue.by_system if name in (None, key.name) and key not in keys]
        self.api.writes_left = crash_after
        self.operator.reconcile(keys, place)
        self.api.writes_left = None
        return self if crash_after is None else self.restart_operator()

    def away(self, seconds, api_server=False, reconnect_seconds=0):
        """The operator, or the API server, is away. Afterwards the operator works before agents reach it."""
        operator, self.operator = self.operator, None
        for _ in range(2):
            self.run_pods()
            self.run_processes()
        self.now += seconds
        if api_server:
            self.operator, operator.lease.held_since = operator, self.now
        else:
            self.restart_operator()
        for pause in (0, 0, reconnect_seconds, 0):
            self.now += pause
            self.sync()
            self.operate()
        return self

    # The agents.

    def record_report(self, agent, report):
        return self.operator.record_report(agent.pod_uid, report) if self.operator else None

    def hang_up(self, pod_uid):
        if self.operator:
            self.operator.hang_up(pod_uid)

    def exchange(self, chosen=lambda agent: True):
        for agent in list(self.agents.values()):
            if agent.reachable and chosen(agent):
                if order := self.record_report(agent, agent.worker.report):
                    agent.apply_order(order)
                    self.record_report(agent, agent.worker.report)
                agent.sent.append(agent.worker.report)

    # Time.

    def step(self, seconds=0.0, heard=lambda agent: True):
        self.now += seconds
        self.run_pods()
        self.run_processes()
        self.exchange(heard)
        self.sync()
        return self.operate()

    def settle(self):
        """Until nothing more happens without time passing."""

        def state():
            return self.writes, [agent.worker.report for agent in self.agents.values()]

        quiet = 0
        for _ in range(200):
            before = state()
            self.step()
            quiet = quiet + 1 if state() == before else 0
            if quiet == 3:
                return self
        raise AssertionError("the writes never stop")

    def after(self, seconds):
        """Agents stay in touch meanwhile."""
        self.settle()
        while seconds > 0:
            self.step(min(seconds, 20))
            seconds -= 20
        return self.settle()


def ready(topology="4x4", pools=("a",), agent="agent", **spec):
    world = World(agent)
    for pool in pools:
        world.add_pool(pool, topology=topology)
    assert world.apply(topology=topology, **spec).settle().status().phase == "Ready"
    return world


def team(*names, topology="2x4", agent="agent", **spec):
    """Ready systems with the labels `TEAM`, each on a pool of its own."""
    world = World(agent)
    for name in names:
        world.add_pool(f"pool-{name}", topology=topology)
        world.apply(name, metadata={"labels": TEAM}, topology=topology, nodePools=[f"pool-{name}"], **spec)
    assert {world.settle().status(name).phase for name in names} == {"Ready"}
    return world
