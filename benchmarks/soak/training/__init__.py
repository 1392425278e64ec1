"""A real trainer under faults, which must end with the weights of an undisturbed run."""
