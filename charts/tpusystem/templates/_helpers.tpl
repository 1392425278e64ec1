{{- define "tpusystem.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name | trunc 53 | trimSuffix "-" }}
{{- else -}}
{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 53 | trimSuffix "-" }}
{{- end -}}
{{- end -}}

{{- define "tpusystem.selector" -}}
app.kubernetes.io/name: tpusystem
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tpusystem.labels" -}}
{{ include "tpusystem.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "tpusystem.imageTag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- /* By default it follows the operator's image, so that an upgrade leaves no old worker image behind. */ -}}
{{- define "tpusystem.workerImage" -}}
{{- if .Values.defaults.workerImage -}}
{{ .Values.defaults.workerImage }}
{{- else -}}
{{ regexReplaceAll "[^/]+$" .Values.image.repository "tpusystem-worker" }}:{{ include "tpusystem.imageTag" . }}
{{- end -}}
{{- end -}}

{{- define "tpusystem.metadata" -}}
name: {{ include "tpusystem.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tpusystem.labels" . | nindent 2 }}
{{- end -}}
