# Eviction, log rotation and the back-off keep their defaults: they are what the node is for.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /etc/node/ca.crt}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.77.0.1]
clusterDomain: cluster.local
resolvConf: ""
runtimeRequestTimeout: 10m
serializeImagePulls: false
