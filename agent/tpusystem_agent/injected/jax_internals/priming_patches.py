"""What Primed and Warm starts need to know of JAX's insides."""

import sys
import warnings
from typing import Any

from tpusystem_agent.injected.imports.observing import audit, variable_use
from tpusystem_agent.injected.jax_internals.patching import Feature, find
from tpusystem_agent.injected.jax_internals.shared_targets import OPEN_BACKEND

_TPU_SET_UP = "jax._src.cloud_tpu_init"


def install(feature: Feature) -> None:
    feature.before(OPEN_BACKEND, announce_use_of_devices)
    feature.before("jax._src.distributed:State.initialize", announce_use_of_devices)


def announce_use_of_devices(*_: Any, **__: Any) -> None:
    """An import during which this is called is never primed."""
    sys.audit(audit.USES_DEVICES)


def exempt_tpu_flags() -> None:
    """As it is imported, JAX adds a flag to the program's. That can be done again, whatever those are."""
    variable_use.REPEATABLE[_TPU_SET_UP, "LIBTPU_INIT_ARGS"] = _add_tpu_flags


def _add_tpu_flags() -> None:
    with Feature("JAX's default flags for libtpu").guarded(), warnings.catch_warnings(record=True):
        find(f"{_TPU_SET_UP}:cloud_tpu_init")()
