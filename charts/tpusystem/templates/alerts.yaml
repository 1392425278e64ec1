{{- $alerts := .Values.metrics.alerts }}
{{- if $alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tpusystem.metadata" . | fromYaml | merge (dict "labels" (deepCopy $alerts.labels)) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
