"""TPU slices on Kubernetes.

Names are imported on first use. The agent imports this package and must stay small, a laptop may
have no JAX, and a user's image may have nothing else.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpusystem.client.client import connect as connect
    from tpusystem.model.assignment import DeviceAssignment as DeviceAssignment
    from tpusystem.model.errors import InvalidSpec as InvalidSpec
    from tpusystem.model.inputs import InputCall as InputCall
    from tpusystem.model.inputs import InputMode as InputMode
    from tpusystem.model.inputs import Mode as Mode
    from tpusystem.model.replication import Replication as Replication
    from tpusystem.model.reported import report as report
    from tpusystem.model.shape import Shape as Shape
    from tpusystem.model.shape import resolve_shape as resolve_shape
    from tpusystem.model.shards import number_of_shards as number_of_shards
    from tpusystem.model.shards import shard_context as shard_context
    from tpusystem.model.topology import Core as Core
    from tpusystem.model.topology import Topology as Topology
    from tpusystem.model.topology import TopologyError as TopologyError
    from tpusystem.notebook.extension import load_ipython_extension as load_ipython_extension
    from tpusystem.program.accelerators import accelerator_devices as accelerator_devices
    from tpusystem.program.accelerators import first_host as first_host
    from tpusystem.program.accelerators import run_on_device as run_on_device
    from tpusystem.program.context import TPUContext as TPUContext
    from tpusystem.program.gradients import cross_replica_gradients as cross_replica_gradients
    from tpusystem.program.loops import jit as jit
    from tpusystem.program.loops import on_device_training_loop as on_device_training_loop
    from tpusystem.program.loops import repeat as repeat
    from tpusystem.program.world import initialize as initialize

_MODULES = {
    "Core": "model.topology",
    "DeviceAssignment": "model.assignment",
    "InputCall": "model.inputs",
    "InputMode": "model.inputs",
    "InvalidSpec": "model.errors",
    "Mode": "model.inputs",
    "Replication": "model.replication",
    "Shape": "model.shape",
    "TPUContext": "program.context",
    "Topology": "model.topology",
    "TopologyError": "model.topology",
    "accelerator_devices": "program.accelerators",
    "connect": "client.client",
    "cross_replica_gradients": "program.gradients",
    "first_host": "program.accelerators",
    "initialize": "program.world",
    "jit": "program.loops",
    "load_ipython_extension": "notebook.extension",
    "number_of_shards": "model.shards",
    "on_device_training_loop": "program.loops",
    "repeat": "program.loops",
    "report": "model.reported",
    "resolve_shape": "model.shape",
    "run_on_device": "program.accelerators",
    "shard_context": "model.shards",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
