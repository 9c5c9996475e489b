{{- $temporal := .Values.temporal }}
{{- $tls := $temporal.tls }}
{{- /* Only the kubeconfigs are in an allowed directory, so that no input can name a key. */}}
{{- $secrets := dict
  "slipway" .Values.kubeconfigs.existingSecret
  "slipway-keys" .Values.sealKey.existingSecret
  "temporal-tls" $tls.existingSecret
  "temporal-ca" $tls.caSecret }}
{{- $env := dict
  "TEMPORAL_ADDRESS" $temporal.address
  "TEMPORAL_NAMESPACE" $temporal.namespace
  "TEMPORAL_TLS_SERVER_NAME" $tls.serverName
  "TEMPORAL_TLS_CLIENT_CERT_PATH" (and $tls.existingSecret "/etc/temporal-tls/tls.crt")
  "TEMPORAL_TLS_CLIENT_KEY_PATH" (and $tls.existingSecret "/etc/temporal-tls/tls.key")
  "TEMPORAL_TLS_SERVER_CA_CERT_PATH" (and $tls.caSecret "/etc/temporal-ca/ca.crt")
  "SLIPWAY_TASK_QUEUE" $temporal.taskQueue
  "SLIPWAY_UI_URL" $temporal.uiUrl
  "SLIPWAY_ALLOWED_DIRS" "/etc/slipway"
  "SLIPWAY_SECRETS_NAMESPACES" (join "," .Values.kubeconfigs.namespaces)
  "SLIPWAY_ALLOW_IN_CLUSTER" (and .Values.ownCluster.workflows "true")
  "SLIPWAY_SEAL_KEY_FILE" (and .Values.sealKey.existingSecret (print "/etc/slipway-keys/" .Values.sealKey.key))
  "SLIPWAY_HEALTH_ADDRESS" "0.0.0.0:8080"
  "SLIPWAY_METRICS_ADDRESS" "0.0.0.0:9464"
  "HELM_CACHE_HOME" "/tmp/helm" }}
{{- range .Values.extraEnv }}{{ $_ := unset $env .name }}{{ end }}
{{- $selector := include "slipway.selector" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slipway.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  # An older worker cannot continue a run that a newer one has worked on.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (include "slipway.labels" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "slipway.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ not (empty (or .Values.ownCluster.workflows .Values.kubeconfigs.namespaces)) }}
      # A Service named "temporal" would set TEMPORAL_PORT and the like.
      enableServiceLinks: false
      # A worker takes up to 20 seconds to hand its steps over.
      terminationGracePeriodSeconds: 30
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
        {{- end }}
      containers:
        - name: worker
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            {{- range $name, $value := $env }}
            {{- if $value }}
            - { name: {{ $name }}, value: {{ quote $value }} }
            {{- end }}
            {{- end }}
            {{- range $name, $source := dict "TEMPORAL_API_KEY" $temporal.apiKey "SLIPWAY_NOTIFY_URL" .Values.notifyUrl }}
            {{- if $source.existingSecret }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: { name: {{ quote $source.existingSecret }}, key: {{ quote $source.key }} }
            {{- end }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: health, containerPort: 8080 }
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # It does not depend on Temporal, since a restart would not end an outage.
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - { name: {{ $name }}, mountPath: /etc/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        # For Helm's charts and cache. On disk, it would make a maintenance refuse to evict the worker.
        - name: scratch
          emptyDir: { medium: Memory, sizeLimit: 128Mi }
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: { secretName: {{ quote $secret }}, defaultMode: 288 }
        {{- end }}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
