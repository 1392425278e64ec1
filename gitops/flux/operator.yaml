apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: tpusystem
  namespace: flux-system
spec:
  url: https://git.example.com/platform/tpusystem.git
  ref: {branch: main}
  interval: 10m
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: tpusystem
  namespace: flux-system
spec:
  releaseName: tpusystem
  targetNamespace: tpusystem
  interval: 10m
  install: {createNamespace: true}
  chart:
    spec:
      chart: charts/tpusystem
      sourceRef: {kind: GitRepository, name: tpusystem}
      reconcileStrategy: Revision
  values:
    image:
      repository: registry.example.com/tpusystem-operator
    defaults:
      workerImage: registry.example.com/tpusystem-worker:0.1.0
