"""What `tpusystem.checkpoints()` tells the agent through `jax.monitoring`, as Orbax tells of its own work.

The image may have another release of the library than the agent's, so names and options are only ever added.
"""

OPENED = "/tpusystem/checkpoints/opened"
CLOSED = "/tpusystem/checkpoints/closed"
"""Between these two, Orbax's own events are about the same saves, or about exports."""
RESTORED = "/tpusystem/checkpoints/restored"
"""With `step`, which is 0 if there was nothing to restore."""
BEGAN = "/tpusystem/checkpoints/began"
SAVED = "/tpusystem/checkpoints/saved"
"""Both have `step` and `place`."""
BLOCKED = "/tpusystem/checkpoints/blocked_secs"
NOT_SAVED = "/tpusystem/checkpoints/not_saved"
PASSED_OVER = "/tpusystem/checkpoints/passed_over"
"""Both have `message`, which completes a sentence that begins with the worker's name."""

MEMORY, STORAGE = "Memory", "Storage"

COMPUTATION = "tpusystem_checkpoints"
"""The name of the library's own collectives, which are no training step."""
