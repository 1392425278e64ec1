# Proves that a pool computes correctly, then frees it for a workload that knows nothing of tpusystem:
#
#   kubectl apply -f gate.yaml
#   kubectl wait tpus/gate --for=condition=Ready --timeout=30m && kubectl apply -f job.yaml
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: gate
spec:
  accelerator: v5e
  topology: 2x4
  nodePools: [pool-a]
  afterChecks: Release
  # Any new value verifies the pool again.
  initializeToken: "1"
