{{- /* Templates, and not the crds/ folder, because Helm never upgrades that. */ -}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/tpu*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
