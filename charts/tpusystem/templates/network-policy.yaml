{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tpusystem.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tpusystem.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: {{ .Values.endpoint.port }}
      from:
        - podSelector:
            matchExpressions:
              - {key: tpusystem.dev/system, operator: Exists}
          {{- with .Values.watchNamespaces }}
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
          {{- else }}
          namespaceSelector: {}
          {{- end }}
        {{- with $policy.agentsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports:
        - port: {{ .Values.metrics.port }}
      from:
        {{- $policy.metricsFrom | default (list (dict "namespaceSelector" dict)) | toYaml | nindent 8 }}
  egress:
    - ports:
        {{- range $policy.apiServer.ports }}
        - port: {{ . }}
        {{- end }}
      {{- with $policy.apiServer.to }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if .Values.notifications.channels }}
    {{- toYaml .Values.notifications.egress | nindent 4 }}
    {{- end }}
{{- end }}
