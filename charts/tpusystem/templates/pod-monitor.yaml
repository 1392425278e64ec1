{{- $monitor := .Values.metrics.podMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tpusystem.metadata" . | fromYaml | merge (dict "labels" (deepCopy $monitor.labels)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tpusystem.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      # `namespace` must stay the system's, and not become the operator's.
      honorLabels: true
{{- end }}
