"""Begins, supervises and ends epochs. An epoch is one start of the processes on all hosts."""
