apiVersion: v1
kind: Service
metadata:
  {{- include "tpusystem.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tpusystem.selector" . | nindent 4 }}
  ports:
    - name: agents
      port: {{ .Values.endpoint.port }}
      targetPort: agents
