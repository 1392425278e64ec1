"""The pod's folders, and what is kept there of runs: their code, logs and outputs."""
