# Generated from the chart by `make generate`.
---
# Source: tpusystem/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tpusystem
  namespace: "tpusystem"
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tpusystem
      app.kubernetes.io/instance: "tpusystem"

---
# Source: tpusystem/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tpusystem
  namespace: "tpusystem"
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
---
# Source: tpusystem/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tpusystem-operator
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # It cannot edit a record's spec, which holds the verdict of the cluster's owner.
  - apiGroups: [tpusystem.dev]
    resources: [tpususpects]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [tpusystem.dev]
    resources: [tpususpects/status]
    verbs: [patch]
  - apiGroups: [tpusystem.dev]
    resources: [tpusystems, tpuruns]
    verbs: [get, list, watch, delete]
  - apiGroups: [tpusystem.dev]
    resources: [tpusystems/status, tpuruns/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: [tpusystem-runs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, patch]
---
# Source: tpusystem/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tpusystem-view
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tpusystem.dev]
    resources: [tpusystems, tpuruns, tpususpects]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tpusystem-pools, tpusystem-usage]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: [tpusystem-runs]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# Source: tpusystem/templates/user-roles.yaml
# Whoever creates a system or a run has the operator run pods for them, so this joins only the roles that
# may create pods. It leaves out status, which holds the claims on node pools.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tpusystem-edit
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tpusystem.dev]
    resources: [tpusystems, tpuruns]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [tpusystem.dev]
    resources: [tpususpects]
    verbs: [get, list, watch]
  # The CLI sends code in ConfigMaps.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, patch, delete]
  # It asks whether the namespace has storage.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: [tpusystem-runs]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# Source: tpusystem/templates/user-roles.yaml
# These reach beyond TPUSystems, so they are not in the role above. Kubernetes's own `edit` has them all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tpusystem-develop
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # The CLI starts a small pod to read a runsFolder.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]

---
# Source: tpusystem/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tpusystem-operator
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tpusystem-operator}
subjects:
  - kind: ServiceAccount
    name: tpusystem
    namespace: "tpusystem"
---
# Source: tpusystem/templates/rbac.yaml
# RBAC cannot limit `create` to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tpusystem
  namespace: "tpusystem"
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [tpusystem-ca]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tpusystem]
    verbs: [get, update]
---
# Source: tpusystem/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tpusystem
  namespace: "tpusystem"
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tpusystem}
subjects:
  - kind: ServiceAccount
    name: tpusystem
    namespace: "tpusystem"

---
# Source: tpusystem/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: tpusystem
  namespace: "tpusystem"
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
  ports:
    - name: agents
      port: 8443
      targetPort: agents

---
# Source: tpusystem/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tpusystem
  namespace: "tpusystem"
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tpusystem
      app.kubernetes.io/instance: "tpusystem"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: tpusystem
        app.kubernetes.io/name: tpusystem
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: tpusystem
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tpusystem
              app.kubernetes.io/instance: "tpusystem"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "tpusystem-operator:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [tpusystem-operator]
          args:
            - --name=tpusystem
            - "--worker-image=tpusystem-worker:0.2.0"
            - --port=8443
            - --certificate-seconds=86400
            - --metrics-port=8080
            - --log-level=info
            - --log-format=json
          env:
            # Keeps each TLS connection's mostly unused buffer out of the heap, where all of it would count.
            - name: MALLOC_MMAP_THRESHOLD_
              value: "131072"
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - name: agents
              containerPort: 8443
            - name: metrics
              containerPort: 8080
          # On a starved node the imports alone take minutes, and a restart would only begin them again.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 450
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 15
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

---
# Source: tpusystem/templates/owner-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tpusystem-owner
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  # The CRD keeps an owner from being changed later.
  matchConstraints:
    resourceRules:
      - apiGroups: [tpusystem.dev]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [tpuruns]
  variables:
    - name: isExempt
      expression: "request.userInfo.username in [] || (has(request.userInfo.groups) && request.userInfo.groups.exists(group, group in []))"
  validations:
    - expression: "!has(object.spec.owner) || object.spec.owner == request.userInfo.username || variables.isExempt"
      messageExpression: >-
        'spec.owner must be your own name, ' + request.userInfo.username + ', or be left out'
      reason: Invalid
---
# Source: tpusystem/templates/owner-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tpusystem-owner
  labels:
    app.kubernetes.io/name: tpusystem
    app.kubernetes.io/instance: "tpusystem"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: tpusystem-owner
  validationActions: [Deny]
