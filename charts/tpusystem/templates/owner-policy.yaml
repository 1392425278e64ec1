{{- /* `helm upgrade --reuse-values` leaves out values that an earlier chart did not have. */}}
{{- $policy := .Values.ownerPolicy | default dict }}
{{- if dig "enabled" true $policy }}
{{- $name := printf "%s-owner" (include "tpusystem.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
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
      expression: {{ printf "request.userInfo.username in %s || (has(request.userInfo.groups) && request.userInfo.groups.exists(group, group in %s))" (toJson ($policy.exemptUsers | default list)) (toJson ($policy.exemptGroups | default list)) | quote }}
  validations:
    - expression: "!has(object.spec.owner) || object.spec.owner == request.userInfo.username || variables.isExempt"
      messageExpression: >-
        'spec.owner must be your own name, ' + request.userInfo.username + ', or be left out'
      reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tpusystem.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- with .Values.watchNamespaces }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
  {{- end }}
{{- end }}
