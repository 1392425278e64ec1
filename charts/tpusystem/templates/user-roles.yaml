{{- $name := include "tpusystem.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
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
# Whoever creates a system or a run has the operator run pods for them, so this joins only the roles that
# may create pods. It leaves out status, which holds the claims on node pools.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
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
# These reach beyond TPUSystems, so they are not in the role above. Kubernetes's own `edit` has them all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-develop
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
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
