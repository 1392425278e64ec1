"""The stand-in kubelet: one daemon that plays every node. It knows nothing of TPUSystem."""
