# The Job is applied only once the pool has passed its checks. The two folders of your repository hold
# examples/gate/gate.yaml and examples/gate/job.yaml.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: gate
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: training/gate
  targetNamespace: training
  interval: 10m
  prune: true
  wait: true
  # Nodes may take longer. Flux then tries again, and the system keeps its place in line.
  timeout: 30m
  retryInterval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: job
  namespace: flux-system
spec:
  dependsOn:
    - name: gate
  sourceRef: {kind: GitRepository, name: flux-system}
  path: training/job
  targetNamespace: training
  interval: 10m
  prune: true
