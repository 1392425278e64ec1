# Installs the operator without Helm. Name your two images below, then: kubectl apply --server-side -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../charts/tpusystem/files
  - operator.yaml
images:
  - name: tpusystem-operator
    newName: tpusystem-operator
    newTag: 0.2.0
patches:
  - target: {kind: Deployment, name: tpusystem}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args/1
        value: --worker-image=tpusystem-worker:0.2.0
