# What the workers of one namespace need, and no more. Policies do not apply to pods with hostNetwork.
# This takes the place of each system's own policy, which leaves alone the pods that another selects.
# Add an egress rule for your data, such as port 443 for Cloud Storage.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tpusystem-workers
spec:
  podSelector: &workers
    matchExpressions:
      - {key: tpusystem.dev/system, operator: Exists}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: *workers
      # With `platform: cpu`, collectives use ports chosen at random: leave out both lists of these.
      ports: &between-workers
        - {port: 8471} # libtpu
        - {port: 8080} # between slices
        - {port: 8081}
        # JAX's coordinator, which moves after a node is lost. Some providers ignore endPort.
        - {port: 8482}
        - {port: 8483}
        - {port: 8484}
        - {port: 8485}
        - {port: 8486}
        - {port: 8487}
        - {port: 8488}
        - {port: 8489}
        - {port: 8490}
        - {port: 8491}
        - {port: 8492}
        - {port: 8493}
        - {port: 8494}
        - {port: 8495}
        - {port: 8496}
        - {port: 8497}
  egress:
    - to:
        - podSelector: *workers
      ports: *between-workers
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: tpusystem}
          podSelector:
            matchLabels: {app.kubernetes.io/name: tpusystem}
      ports:
        - {port: 8443}
    # To any address: the resolver may be a pod, the node or the metadata server.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # The metadata server, for JAX and Workload Identity: with Dataplane V2, and without.
    - to:
        - ipBlock: {cidr: 169.254.169.254/32}
      ports:
        - {port: 80}
        - {port: 8080}
    - to:
        - ipBlock: {cidr: 169.254.169.252/32}
      ports:
        - {port: 987}
        - {port: 988}
    # GKE's device plugin may point libtpu at this port of the pod's own node.
    - ports:
        - {port: 8353}
