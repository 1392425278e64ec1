# Adds the health checks to argocd-cm. List this folder under `components` where you install Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options:
      disableNameSuffixHash: true
    files:
      - resource.customizations.health.tpusystem.dev_TPUSystem=tpusystem.lua
      - resource.customizations.health.tpusystem.dev_TPURun=tpurun.lua
