# `make images REGISTRY=...` builds and pushes both images, and `make release` packages a chart that names them.
image:
  repository: tpusystem-operator
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

defaults:
  # For systems that set no spec.image. Empty: tpusystem-worker, with the registry and the tag of the operator's image.
  workerImage: ""
  # For systems that set no spec.idleShutdownSeconds. null: an idle system keeps its nodes.
  idleShutdownSeconds: null

# Empty: all namespaces. Otherwise the operator has rights in these alone, which must exist.
watchNamespaces: []

dynamicSlicing:
  # On a GKE cluster of tpu7x cubes: lets the operator create and delete Slices, which belong to no namespace.
  enabled: false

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
  # These two need the Prometheus Operator's CRDs. Its selectors often ask for a label.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar. Without labels, it gets grafana_dashboard: "1".
  dashboard:
    enabled: false
    labels: {}

notifications:
  # A Secret in the operator's namespace. Each key holds one Apprise URL.
  secret: tpusystem-notifications
  # By name. Each may have `key` (by default its name), `namespaces` that may use it (by default all), and
  # `defaultFor`, the namespaces whose runs and systems use it unless they name others. "*" stands for all.
  channels: {}
  # A system that has held chips for this long without a run is announced.
  idleSeconds: 3600
  # The least time between two messages to one channel. What happens meanwhile goes into one.
  pauseSeconds: 30
  # With networkPolicy.enabled, the rules that let the operator reach DNS and the receivers.
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}, {port: 465}, {port: 587}]

# Refuses a run whose spec.owner is not the name of whoever creates it.
ownerPolicy:
  enabled: true
  # Those who may name any owner, such as a backup tool or a portal that submits for others.
  exemptUsers: []
  exemptGroups: []

rbac:
  # Adds the roles NAME-view and NAME-edit to Kubernetes' own view, edit and admin.
  aggregate: true

podDisruptionBudget:
  # Made only for two or more replicas.
  enabled: true

networkPolicy:
  # Gives each system a policy that keeps other pods from JAX's coordinator and libtpu.
  forSystems: true
  # This and the rest are about a policy for the operator's own pods.
  enabled: false
  # Peers besides worker pods. Workers with hostNetwork need the nodes' range here, as an ipBlock.
  agentsFrom: []
  # Peers that may read the metrics. Empty: any pod.
  metricsFrom: []
  apiServer:
    # Empty: any address.
    to: []
    ports: [443, 6443]
