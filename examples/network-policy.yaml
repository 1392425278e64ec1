# What the workers of one namespace need, and no more. Policies do not apply to pods with hostNetwork.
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
        - {port: 8482, endPort: 8497} # JAX's coordinator, which moves after a node is lost
        - {port: 8080, endPort: 8081} # between slices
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
        - {port: 987, endPort: 988}
