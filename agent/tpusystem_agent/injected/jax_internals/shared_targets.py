"""The parts of JAX that several features patch or read. `features` has the order of the wrappers."""

OPEN_BACKEND = "jax._src.xla_bridge:_init_backend"
"""Wrapped by the exit check, the recorder, the profiler and priming."""
MAKE_CLIENT = "jax._src.distributed:_jax.get_distributed_runtime_client"
"""Wrapped by the quick join, the quick stop, the quick exit, the exit check and the recorder."""
MAKE_SERVICE = "jax._src.distributed:_jax.get_distributed_runtime_service"
"""Wrapped by the exit check and the recorder."""
DISTRIBUTED_STATE = "jax._src.distributed:global_state"
