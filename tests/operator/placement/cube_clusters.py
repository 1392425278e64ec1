"""Nodes, demands and records of hardware, for tests that call `allocate` with no operator around it."""

from tpusystem.api.suspect import TPUSuspect
from tpusystem.api.system_status import ShapeStatus
from tpusystem.model import cubes, labels
from tpusystem.model.shape import resolve_shape
from tpusystem_operator.facts import Key, Node
from tpusystem_operator.hardware.suspicions import Suspicions
from tpusystem_operator.placement.allocate import allocate
from tpusystem_operator.placement.demand import Assumptions, Demand
from tpusystem_operator.placement.inventory import Inventory
from tpusystem_operator.placement.matching import Constraints

HOSTS = {"2x2x1": 1, "2x2x2": 2, "2x2x4": 4, "2x4x4": 8, "4x4x4": 16}


def partition(cube, topology, index=0):
    return f"{cube}/{topology}/{index}"


def cube_of(name):
    return name.partition("/")[0]


def hosts_in(name):
    """The names of a partition's nodes."""
    cube, topology, index = name.split("/")
    first = int(index) * HOSTS[topology]
    return [f"{cube}-{host}" for host in range(first, first + HOSTS[topology])]


def cube(name, block="block", state="HEALTHY", broken=(), more_labels=None, **fields):
    """GKE calls each partition that has one of the `broken` hosts UNHEALTHY."""
    nodes = []
    for host in range(16):
        own = {
            cubes.MODE: "PROVISION_ONLY",
            cubes.BLOCK: block,
            labels.ACCELERATOR: "tpu7x",
            labels.NODE_POOL: name,
            **(more_labels or {}),
        }
        for topology, size in HOSTS.items():
            is_broken = any(other // size == host // size for other in broken)
            own[cubes.id_label(topology)] = partition(name, topology, host // size)
            own[cubes.state_label(topology)] = "UNHEALTHY" if is_broken else state
        nodes.append(Node(f"{name}-{host}", own, chips=4, machine=f"machine-{name}-{host}", **fields))
    return nodes


def pool(name, topology):
    own = {labels.ACCELERATOR: "tpu7x", labels.TOPOLOGY: topology, labels.NODE_POOL: name}
    hosts = range(resolve_shape("tpu7x", topology).hosts)
    return [Node(f"{name}-{host}", own, chips=4, machine=f"machine-{name}-{host}") for host in hosts]


def demand(topology, uid="demo", slices=1, min_slices=None, holds=(), pod_spec=None, **fields):
    """Each of `holds` is the one partition of a slice that it has claimed."""
    shape = resolve_shape("tpu7x", topology)
    size = ShapeStatus(accelerator="tpu7x", topology=topology, chips_per_host=4, slices=slices)
    held = tuple(f"{uid}-{index}" for index in range(len(holds)))
    usual = {
        "uid": uid,
        "key": Key("default", uid),
        "created": 0,
        "assumptions": Assumptions(size, "hash", held, len(held) < slices, min_slices or slices),
        "shape": shape,
        "on_tpu": True,
        "constraints": Constraints.of(pod_spec or {}),
        "allowed": frozenset(),
        "avoided": frozenset(),
        "in_epoch": False,
        "nodes": frozenset(),
        "is_partly_placed": False,
        "on_cubes": True,
        "partitions": tuple(holds),
    }
    return Demand(**usual | fields)


def record(hardware, verdict=None):
    spec = {"kind": hardware.kind, "id": hardware.id, "verdict": verdict}
    metadata = {"name": f"about-{hardware.location}", "uid": hardware.id, "generation": 1}
    return TPUSuspect.model_validate({"metadata": metadata, "spec": spec})


def offers(nodes, demands, records=(), in_slices=(), occupied=()):
    """Demands of the same age take their turns in the order of their UIDs."""
    return allocate(demands, Inventory(nodes, occupied, Suspicions(records)), {}, in_slices)
