{{- define "slipway.name" -}}
{{- ternary .Release.Name (printf "%s-slipway" .Release.Name) (contains "slipway" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "slipway.selector" -}}
app.kubernetes.io/name: slipway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "slipway.labels" -}}
{{ include "slipway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes the root, and more labels. */}}
{{- define "slipway.metadata" -}}
{{- $root := first . -}}
name: {{ include "slipway.name" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "slipway.labels" $root | fromYaml) (last .) | toYaml | nindent 2 }}
{{- end -}}

{{- define "slipway.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "slipway.name" .) -}}
{{- else -}}
{{- required "serviceAccount.name is required if serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{/* A role and its binding. Without a namespace, they are for the whole cluster. */}}
{{- define "slipway.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (ne .namespace "") -}}
{{- $name := printf "%s.%s.%s" (include "slipway.name" .root) .root.Release.Namespace .purpose -}}
{{- $metadata := dict "name" $name "labels" (include "slipway.labels" .root | fromYaml) -}}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - kind: ServiceAccount
    name: {{ include "slipway.serviceAccount" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
