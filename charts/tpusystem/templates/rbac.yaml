{{- $name := include "tpusystem.name" . }}
{{- define "tpusystem.rulesForSystems" }}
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
  {{- if .Values.networkPolicy.forSystems }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, patch]
  {{- end }}
{{- end }}
{{- define "tpusystem.subjects" }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tpusystem.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tpusystem.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-operator
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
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
  {{- if .Values.dynamicSlicing.enabled }}
  - apiGroups: [accelerator.gke.io]
    resources: [slices]
    verbs: [list, watch, create, delete]
  {{- end }}
  {{- if not .Values.watchNamespaces }}
  {{- include "tpusystem.rulesForSystems" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-operator
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-operator}
{{- include "tpusystem.subjects" . }}
{{- range .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-operator
  namespace: {{ quote . }}
  labels:
    {{- include "tpusystem.labels" $ | nindent 4 }}
rules:
  {{- include "tpusystem.rulesForSystems" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-operator
  namespace: {{ quote . }}
  labels:
    {{- include "tpusystem.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
{{- include "tpusystem.subjects" $ }}
{{- end }}
---
# RBAC cannot limit `create` to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tpusystem.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ca]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tpusystem.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{- include "tpusystem.subjects" . }}
