{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "slipway.metadata" (list . dict) | nindent 2 }}
spec:
  clusterIP: None
  # A worker that has lost Temporal is the one to look at.
  publishNotReadyAddresses: true
  ports: [{ name: metrics, port: 9464, targetPort: metrics }]
  selector:
    {{- include "slipway.selector" . | nindent 4 }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "slipway.metadata" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  endpoints: [{ port: metrics, interval: {{ quote .Values.serviceMonitor.interval }} }]
  selector:
    matchLabels:
      {{- include "slipway.selector" . | nindent 6 }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "slipway.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
