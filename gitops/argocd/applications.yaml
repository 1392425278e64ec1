apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: tpusystem
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/tpusystem.git
    # A release's tag, so that the chart and the images are of one version.
    targetRevision: v0.2.0
    path: charts/tpusystem
    helm:
      valuesObject:
        image:
          repository: registry.example.com/tpusystem-operator
  destination:
    server: https://kubernetes.default.svc
    namespace: tpusystem
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
---
# A folder of your own manifests. With examples/gate, give the Job a later sync wave than the gate.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: training
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/research/training.git
    targetRevision: main
    path: manifests
  destination:
    server: https://kubernetes.default.svc
    namespace: training
  syncPolicy:
    automated: {prune: true}
    syncOptions: [CreateNamespace=true, SkipDryRunOnMissingResource=true]
    # Until the operator's application has brought the CRDs.
    retry: {limit: 5}
