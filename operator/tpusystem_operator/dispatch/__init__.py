"""Which system gets which of the runs that have a selector."""
