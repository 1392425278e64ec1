"""The hardware checks: when a round of them is due, what it measured, and the topology that it saw."""
