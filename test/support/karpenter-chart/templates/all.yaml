{{- if .Values.leak }}
{{- fail (printf "bad values %v, that is %s" .Values.rancherLinode.cluster (b64dec .Values.rancherLinode.cluster.rootPass)) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: karpenter
data: {{ toJson .Values.rancherLinode.cluster }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  selector:
    matchLabels: { app: controller }
  template:
    metadata:
      labels: { app: controller }
    spec:
      containers:
        - name: controller
          image: {{ .Values.image }}
