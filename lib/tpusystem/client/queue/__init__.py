"""A team's queue: selectors, sweeps, positions, usage and free pools."""
