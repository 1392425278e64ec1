apiVersion: v1
kind: Namespace
metadata:
  name: tpusystem
  labels:
    pod-security.kubernetes.io/enforce: restricted
