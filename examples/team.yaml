# For one team's namespace: who may use it, how many chips it may hold, and its workers' identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-a
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: edit # The chart adds TPUSystems and TPURuns to it.
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: team-a@example.com
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: chips
spec:
  hard:
    requests.google.com/tpu: "32"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainer
