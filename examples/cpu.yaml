# Rehearses a slice of two hosts on the ordinary nodes of any cluster. Its status says `simulated: true`.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: rehearsal
spec:
  platform: cpu
  accelerator: v5e
  topology: 2x4
  template:
    spec:
      containers:
        - name: worker
          resources:
            requests: {cpu: 500m, memory: 1Gi}
