"""Which devices a process in this pod gets."""

import os

from tpusystem.model import environment, wire


def is_simulated() -> bool:
    """Only the node or the spec can declare this. It is never what happens when no TPU is found."""
    return environment.SIMULATED_CHIPS in os.environ or wire.CPU_DEVICES in os.environ


def beside_a_run() -> dict[str, str]:
    """For a process that is no part of the program. Its JAX must not take the chips or join the world."""
    variables = dict(os.environ, PYTHONUNBUFFERED="1", JAX_PLATFORMS="cpu")
    variables.pop(environment.SIMULATED_CHIPS, None)
    return variables
