# Two slices, on two node pools, as one JAX world of 32 devices. It takes both pools or neither.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: multislice
spec:
  accelerator: v5e
  topology: 4x4
  slices: 2
  idleShutdownSeconds: 3600
