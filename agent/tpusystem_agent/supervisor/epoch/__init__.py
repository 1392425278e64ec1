"""One epoch on this worker, from its first process to its last report."""
