"""The probes that gather a report's observations, from which the operator makes a run's findings."""
