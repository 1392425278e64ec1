"""The stand-in kubelet: one daemon that serves every node. It knows nothing of TPUSystem."""
