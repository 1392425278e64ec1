# Spot nodes. After a preemption the system waits for a pool, and the run starts again.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: spot
spec:
  accelerator: v5e
  topology: 4x4
  idleShutdownSeconds: 600
  template:
    spec:
      nodeSelector:
        cloud.google.com/gke-spot: "true"
      # Pools that GKE provisions by itself have this taint.
      tolerations:
        - {key: cloud.google.com/gke-spot, operator: Equal, value: "true", effect: NoSchedule}
