# No image is published: build both from the Dockerfile, push them, and name them here.
image:
  repository: tpusystem-operator
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

defaults:
  # For systems that set no spec.image.
  workerImage: tpusystem-worker:0.1.0
  # For systems that set no spec.idleShutdownSeconds. null: an idle system keeps its nodes.
  idleShutdownSeconds: null

# Empty: all namespaces. Otherwise the operator has rights in these alone, which must exist.
watchNamespaces: []

crds:
  # They are upgraded with the chart, and kept when it is removed.
  install: true

# One leads, and the others stand by.
replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 1Gi
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}

logging:
  level: info
  format: json

endpoint:
  port: 8443
  # The certificate is renewed after a third of this.
  certificateSeconds: 86400

metrics:
  port: 8080
