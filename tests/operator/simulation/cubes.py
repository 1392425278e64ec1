"""GKE's cubes and its slice controller, in memory. Each Slice takes one step whenever the pods do."""

from tests.operator.simulation.nodes import Nodes
from tpusystem.model import cubes, labels
from tpusystem.model.shape import resolve_shape
from tpusystem_operator.kube import parse

ACTIVATING = "ACTIVATING"
_HOLDING = (ACTIVATING, cubes.ACTIVE, cubes.ACTIVE_DEGRADED, cubes.FAILED, cubes.DEACTIVATING)


class Cubes(Nodes):
    def __init__(self, api):
        super().__init__(api)
        self.never_forming, self.failing_to_form = set(), set()
        """The names of cubes."""

    def add_cube(self, name, hosts=16, block="block"):
        """With fewer `hosts`, the rest are away for repair."""
        for index in range(hosts):
            own = {cubes.MODE: cubes.PROVISION_ONLY, cubes.BLOCK: block}
            own |= {labels.ACCELERATOR: cubes.GENERATION, labels.NODE_POOL: name}
            for topology, size in cubes.HOSTS_IN.items():
                own[cubes.id_label(topology)] = f"{name}-{topology}-{index // size}"
                is_whole = (index // size + 1) * size <= hosts
                own[cubes.state_label(topology)] = cubes.HEALTHY if is_whole else cubes.UNHEALTHY
            metadata = {"name": f"{name}-{index}", "labels": own}
            status = {"allocatable": {labels.TPU_RESOURCE: "4"}}
            self.api.store("nodes", {"metadata": metadata, "spec": {}, "status": status})
            self.change_node(metadata["name"], ready=True)
        return self

    def set_health(self, cube, state):
        for node in [node for node in self.nodes.values() if node.pool == cube]:
            self._label(node.name, dict.fromkeys(map(cubes.state_label, cubes.HOSTS_IN), state))
        return self

    def add_slice(self, name, topology, *partitions):
        """Another scheduler's."""
        spec = {"type": cubes.GENERATION, "topology": topology, "partitionIds": list(partitions)}
        self.api.store("slices", {"kind": "Slice", "metadata": {"name": name}, "spec": spec})
        return self

    @property
    def slices(self):
        return {name: parse.gke_slice(raw) for (_, name), raw in self.api.objects["slices"].items()}

    def run_pods(self):
        for raw in list(self.api.objects["slices"].values()):
            self._advance(raw)
        super().run_pods()

    def _advance(self, raw):
        one, shape = parse.gke_slice(raw), resolve_shape(cubes.GENERATION, raw["spec"]["topology"], None)
        kind = cubes.partition_topology(shape)
        nodes = self._nodes_in(one)
        health = {node.labels[cubes.state_label(kind)] for node in nodes}
        pools = {node.pool for node in nodes}
        if one.is_deleted and one.state != cubes.DEACTIVATING and one.state in _HOLDING:
            self._set_state(raw, cubes.DEACTIVATING)
        elif one.is_deleted:
            for node in (node for node in nodes if node.labels.get(cubes.SLICE) == one.name):
                self._label(node.name, {cubes.SLICE: None, labels.TOPOLOGY: None})
            self.api.store("slices", raw, deleted=True)
        elif one.state == "SliceNotCreated":
            is_free = len(nodes) == shape.hosts and not self._is_taken(nodes)
            self._set_state(raw, ACTIVATING if is_free else cubes.CREATION_FAILED)
        elif one.state in (cubes.FAILED, cubes.CREATION_FAILED) or pools & self.never_forming:
            return
        elif cubes.UNHEALTHY in health or len(nodes) < shape.hosts or pools & self.failing_to_form:
            self._set_state(raw, cubes.FAILED)
        elif one.state == ACTIVATING or nodes[0].labels.get(cubes.SLICE) == one.name:
            self._set_state(raw, cubes.ACTIVE_DEGRADED if cubes.DEGRADED in health else cubes.ACTIVE)
        else:
            for place, node in enumerate(nodes):
                self._label(node.name, {cubes.SLICE: one.name, labels.TOPOLOGY: shape.topology})
                self.places[node.name] = shape, place

    def _nodes_in(self, one):
        keys, partitions = list(map(cubes.id_label, cubes.HOSTS_IN)), set(one.partitions)
        return [node for node in self.nodes.values() if not partitions.isdisjoint(map(node.labels.get, keys))]

    def _is_taken(self, nodes):
        holders = (one for one in self.slices.values() if one.state in _HOLDING)
        return any(node in nodes for one in holders for node in self._nodes_in(one))

    def _set_state(self, raw, state):
        self.api.change("slices", raw, status={"conditions": [{"type": "Ready", "reason": state}]})

    def _label(self, name, changes):
        raw = self.api.objects["nodes"][None, name]
        own = {key: value for key, value in (raw["metadata"]["labels"] | changes).items() if value}
        self.nodes[name] = parse.node(self.api.change("nodes", raw, metadata={"labels": own}))
