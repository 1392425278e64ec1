"""Sees the launches that stay in C++. Their last step is to put the outputs into their tree.

That tree gets a new root, which reports the launch and vanishes when it is built. JAX's own post hook would
not tell which computation ran, and `jax_debug_nans` takes it.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tpusystem_agent.injected.recorder.recording import Launchable, Recorder

_About = tuple[Recorder, Launchable, Any]


@dataclass
class _Root:
    leaves: list[int]
    about: _About


def register() -> None:
    sys.modules["jax"].tree_util.register_pytree_node(_Root, lambda root: (root.leaves, root.about), _build)


def reporting(tree: Any, recorder: Recorder, launchable: Launchable) -> Any:
    """A tree that builds the same as `tree`."""
    root = _Root([0] * tree.num_leaves, (recorder, launchable, tree))
    return sys.modules["jax"].tree_util.tree_structure(root)


def _build(about: _About, leaves: Sequence[Any]) -> Any:
    recorder, launchable, tree = about
    if launchable.number:
        recorder.note_launch(launchable, leaves)
    else:
        recorder.note_local_launch(launchable.probe.of(leaves))
    outputs = tree.unflatten(leaves)
    if launchable.on_outputs:
        launchable.on_outputs(recorder.launches, leaves)
    return outputs
