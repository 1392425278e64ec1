{{- $dashboard := .Values.metrics.dashboard | default dict }}
{{- if $dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tpusystem.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tpusystem.labels" . | fromYaml | merge (deepCopy ($dashboard.labels | default (dict "grafana_dashboard" "1"))) | toYaml | nindent 4 }}
data:
  tpusystem.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
