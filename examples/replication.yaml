# Eight replicas of two devices each. `tpusystem topology -f examples/replication.yaml --by replica` draws them.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: replicated
spec:
  accelerator: v5e
  topology: 4x4
  replication:
    coresPerReplica: 2
    inputMode: PerHost
    trainBatchSize: 1024
