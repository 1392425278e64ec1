# The workers wait in Kueue as one pod group. It needs Kueue's `pod` integration and a LocalQueue `research`.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: queued
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  accelerator: v5e
  topology: 4x4
  # An idle system would keep its quota.
  idleShutdownSeconds: 300
