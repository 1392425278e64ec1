"""Turns a JobSet or a Job into a TPUSystem and a TPURun."""
