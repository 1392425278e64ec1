"""A stand-in for GKE's dynamic slicing. It runs in the kubelet's daemon, which has the nodes."""
