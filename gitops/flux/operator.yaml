apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: tpusystem
  namespace: flux-system
spec:
  url: https://git.example.com/platform/tpusystem.git
  # A release's tag, so that the chart and the images are of one version.
  ref: {tag: v0.2.0}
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
