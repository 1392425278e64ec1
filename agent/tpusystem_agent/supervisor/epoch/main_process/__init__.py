"""The three kinds of process whose exit ends an epoch: a runtime, a Fresh command and a Primed one."""
