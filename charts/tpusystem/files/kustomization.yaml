# Lets deploy/ use the chart's CRDs instead of a copy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tpuruns.yaml
  - tpususpects.yaml
  - tpusystems.yaml
# Deleting a CRD deletes every system or run with it.
commonAnnotations:
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
