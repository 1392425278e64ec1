# A v5e slice of 16 chips on four hosts. Preview it with `tpusystem plan -f examples/system.yaml`.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: demo
spec:
  accelerator: v5e
  topology: 4x4
  # Free the nodes after an hour without a run. The next run brings them back.
  idleShutdownSeconds: 3600
  replication:
    trainBatchSize: 512
