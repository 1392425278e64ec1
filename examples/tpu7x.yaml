# A tpu7x slice of several hosts. GKE places its pool by a workload policy of the same topology.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: ironwood
spec:
  accelerator: tpu7x-2x2x2
  idleShutdownSeconds: 1800
  template:
    spec:
      nodeSelector:
        cloud.google.com/placement-policy-name: tpu7x-2x2x2
