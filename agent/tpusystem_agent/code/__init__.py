"""Runs' code on the pod. What a run has in common with earlier ones is neither fetched nor unpacked again."""
