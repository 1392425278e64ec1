"""Tells people when a run or a system needs them. What is due follows from status, as orders do."""
