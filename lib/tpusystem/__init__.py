"""TPU slices on Kubernetes."""
