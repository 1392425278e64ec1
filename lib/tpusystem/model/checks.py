"""The names of the known-answer checks, in the order in which they run."""

ARITHMETIC = "Arithmetic"
MATMUL = "Matmul"
ALL_REDUCE = "AllReduce"
RING_PERMUTE = "RingPermute"

LOCAL = (ARITHMETIC, MATMUL)
COLLECTIVE = (ALL_REDUCE, RING_PERMUTE)
ALL = LOCAL + COLLECTIVE
