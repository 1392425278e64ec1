"""`tpusystem.checkpoints()`: often to the hosts' memory, and now and then to storage with Orbax."""
