"""Measures what a run uses, for `kubectl tpu top`."""
