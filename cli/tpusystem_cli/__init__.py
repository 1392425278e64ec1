"""The `tpusystem` command, also installed as `kubectl-tpu`."""
