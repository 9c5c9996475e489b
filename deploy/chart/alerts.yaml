# Example Prometheus alert rules for Slipway's workers. docs/worker.md explains the metrics.
groups:
  - name: slipway
    rules:
      # Each worker reports the runs that it has ended, so the newest time over all workers counts.
      - record: slipway:last_run_timestamp_seconds:max
        expr: max by (workflow, cluster, outcome) (max_over_time(slipway_last_run_timestamp_seconds{dry_run="false"}[1d]))

      - alert: SlipwayLastRunFailed
        expr: |
          slipway:last_run_timestamp_seconds:max{outcome="failed"}
            >= on (workflow, cluster) group_left max by (workflow, cluster) (slipway:last_run_timestamp_seconds:max)
        labels:
          severity: warning
        annotations:
          summary: The last {{ $labels.workflow }} on {{ $labels.cluster }} failed

      - alert: SlipwayClusterNeedsAttention
        expr: |
          slipway:last_run_timestamp_seconds:max{outcome="needs-attention"}
            >= on (workflow, cluster) group_left max by (workflow, cluster) (slipway:last_run_timestamp_seconds:max)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The last {{ $labels.workflow }} found a problem on {{ $labels.cluster }}

      - alert: SlipwayScheduleIsSilent
        expr: time() - max by (cluster) (slipway:last_run_timestamp_seconds:max{workflow="maintainCluster"}) > 3600
        labels:
          severity: warning
        annotations:
          summary: No maintainCluster on {{ $labels.cluster }} has ended for an hour

      - alert: SlipwayRunIsStuck
        expr: sum(rate(temporal_workflow_task_execution_failed[10m])) > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: A workflow task keeps failing. The Temporal UI shows the error
