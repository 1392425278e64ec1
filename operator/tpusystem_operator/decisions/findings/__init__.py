"""Compares what the workers have observed, and words the findings. Each is a pure function of the reports."""
