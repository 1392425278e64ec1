apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tpusystem.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tpusystem.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tpusystem.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tpusystem.name" . }}
      terminationGracePeriodSeconds: 10
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tpusystem.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ printf "%s:%s" .Values.image.repository (include "tpusystem.imageTag" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tpusystem-operator]
          args:
            - --name={{ include "tpusystem.name" . }}
            - {{ printf "--worker-image=%s" (include "tpusystem.workerImage" .) | quote }}
            {{- if not (kindIs "invalid" .Values.defaults.idleShutdownSeconds) }}
            - --idle-shutdown-seconds={{ int .Values.defaults.idleShutdownSeconds }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if not .Values.networkPolicy.forSystems }}
            - --no-network-policies
            {{- end }}
            {{- if .Values.dynamicSlicing.enabled }}
            - --dynamic-slicing
            {{- end }}
            {{- if .Values.notifications.channels }}
            - {{ printf "--notifications=%s" (omit .Values.notifications "secret" "egress" | toJson) | quote }}
            {{- end }}
            - --port={{ .Values.endpoint.port }}
            - --certificate-seconds={{ int .Values.endpoint.certificateSeconds }}
            - --metrics-port={{ .Values.metrics.port }}
            - --log-level={{ .Values.logging.level }}
            - --log-format={{ .Values.logging.format }}
          env:
            # Keeps each TLS connection's mostly unused buffer out of the heap, where all of it would count.
            - name: MALLOC_MMAP_THRESHOLD_
              value: "131072"
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - name: agents
              containerPort: {{ .Values.endpoint.port }}
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          # On a starved node the imports alone take minutes, and a restart would only begin them again.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 450
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 15
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if .Values.notifications.channels }}
          volumeMounts:
            - {name: addresses, mountPath: /etc/tpusystem/addresses, readOnly: true}
      volumes:
        # Without the Secret, messages wait and all else goes on.
        - name: addresses
          secret: {secretName: {{ quote .Values.notifications.secret }}, optional: true}
      {{- end }}
