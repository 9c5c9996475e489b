{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slipway.metadata" (list . dict) | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}

{{- $rules := list (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get")) }}
{{- if .Values.kubeconfigs.clusterApi }}
{{- if not .Values.kubeconfigs.namespaces }}{{ fail "kubeconfigs.clusterApi needs kubeconfigs.namespaces" }}{{ end }}
{{- $rules = append $rules (dict "apiGroups" (list "cluster.x-k8s.io") "resources" (list "clusters") "verbs" (list "list")) }}
{{- end }}
{{- range .Values.kubeconfigs.namespaces }}
{{- include "slipway.role" (dict "root" $ "purpose" "kubeconfigs" "namespace" . "rules" $rules) }}
{{- end }}

{{- /* permissions.json has the rules of "slipway rbac", by workflow and namespace. */}}
{{- $known := .Files.Get "permissions.json" | fromJson }}
{{- $byNamespace := dict }}
{{- range $workflow := .Values.ownCluster.workflows }}
{{- if not (hasKey $known $workflow) }}
{{- fail (printf "ownCluster.workflows: %q is not one of %s" $workflow (keys $known | sortAlpha | join ", ")) }}
{{- end }}
{{- range $scope, $rules := get $known $workflow }}
{{- range $namespace := ternary $.Values.ownCluster.namespaces (list $scope) (eq $scope "own") }}
{{- $_ := set $byNamespace $namespace (concat (get $byNamespace $namespace | default list) $rules | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $namespace, $rules := $byNamespace }}
{{- include "slipway.role" (dict "root" $ "purpose" "own-cluster" "namespace" $namespace "rules" $rules) }}
{{- end }}
