# Four Spot slices and a spare. A run with `minSlices: 2` goes on for as long as two of the five are left.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: elastic
spec:
  accelerator: v5e
  topology: 4x4
  slices: 4
  spareSlices: 1
  idleShutdownSeconds: 600
  # With these, a slice that steps in gets its state from one that is left.
  localCheckpoints:
    size: 16Gi
  # The replicas of two, three and four slices all divide it.
  replication:
    trainBatchSize: 1536
  template:
    spec:
      nodeSelector:
        cloud.google.com/gke-spot: "true"
      tolerations:
        - {key: cloud.google.com/gke-spot, operator: Equal, value: "true", effect: NoSchedule}
