"""TPU slices on Kubernetes.

Names are imported on first use. The agent imports this package and must stay small, a laptop may
have no JAX, and a user's image may have nothing else.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpusystem.client.client import connect
    from tpusystem.model.assignment import DeviceAssignment
    from tpusystem.model.errors import InvalidSpec
    from tpusystem.model.inputs import InputCall, InputMode
    from tpusystem.model.replication import Replication
    from tpusystem.model.reported import report
    from tpusystem.model.shape import resolve_shape
    from tpusystem.model.shards import number_of_shards, shard_context
    from tpusystem.model.topology import Topology
    from tpusystem.program.accelerators import accelerator_devices, first_host, run_on_device
    from tpusystem.program.checkpointing.checkpoints import checkpoints
    from tpusystem.program.context import TPUContext
    from tpusystem.program.gradients import cross_replica_gradients
    from tpusystem.program.loops import jit, on_device_training_loop, repeat
    from tpusystem.program.world import initialize

__all__ = [
    "DeviceAssignment",
    "InputCall",
    "InputMode",
    "InvalidSpec",
    "Replication",
    "TPUContext",
    "Topology",
    "accelerator_devices",
    "checkpoints",
    "connect",
    "cross_replica_gradients",
    "first_host",
    "initialize",
    "jit",
    "number_of_shards",
    "on_device_training_loop",
    "repeat",
    "report",
    "resolve_shape",
    "run_on_device",
    "shard_context",
]

# `%load_ext tpusystem` looks up `load_ipython_extension`.
_MODULES = {
    "DeviceAssignment": "model.assignment",
    "InputCall": "model.inputs",
    "InputMode": "model.inputs",
    "InvalidSpec": "model.errors",
    "Replication": "model.replication",
    "TPUContext": "program.context",
    "Topology": "model.topology",
    "accelerator_devices": "program.accelerators",
    "checkpoints": "program.checkpointing.checkpoints",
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
