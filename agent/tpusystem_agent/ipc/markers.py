"""What a process leaves in the epoch's folder about the signals that it takes."""

import signal

# Its default action is to be ignored, so a process that was not prepared takes no harm.
STACK_SIGNAL = signal.SIGURG

IGNORES_SIGTERM = ".ignores-sigterm"
"""Marks a process in which JAX swallows SIGTERM and nothing asks whether one came."""
NO_HANDLER = ".no-sigterm-handler"
"""Marks one that can only hear of it through JAX, together with all of its peers."""
