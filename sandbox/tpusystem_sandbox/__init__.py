"""A local cluster: a real control plane, with stand-ins for the kubelet and the chips."""
