# Prometheus alerting rules. docs/failures.md says what to do about each.
# `cluster` keeps clusters apart where one Prometheus sees several, and does no harm where the label is absent.
groups:
  - name: gpuledger
    rules:
      - alert: GpuledgerNoLeader
        expr: max by (cluster) (gpuledger_leader) == 0 or absent(gpuledger_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gpuledger replica leads, so no held GPU pod is released.
          runbook: docs/failures.md

      - alert: GpuledgerNoStandby
        expr: count by (cluster) (gpuledger_leader) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one gpuledger replica is up. If it stops, GPU pods wait and the ledger may get a gap.
          runbook: docs/failures.md

      - alert: GpuledgerWatchStale
        expr: gpuledger_watch_age_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had no news of {{ $labels.resource }} from the API server for minutes."
          runbook: docs/failures.md

      - alert: GpuledgerLedgerBehind
        expr: gpuledger_ledger_lag_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds rows that Postgres has not taken. A restart now could lose them."
          runbook: docs/failures.md

      # A gap is mostly found at start-up, before the first scrape, so the counter is first seen above 0 and
      # increase() misses it. The second half covers a series that is new.
      - alert: GpuledgerCoverageGap
        expr: >-
          increase(gpuledger_coverage_gaps_total[1h]) > 0
          or (gpuledger_coverage_gaps_total > 0 unless last_over_time(gpuledger_coverage_gaps_total[1h] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: The ledger may have missed pods. The view gpuledger.coverage_gaps says when.
          runbook: docs/failures.md

      - alert: GpuledgerRowsDropped
        expr: increase(gpuledger_ledger_rows_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped ledger rows in the last hour."
          runbook: docs/failures.md

      - alert: GpuledgerLongWait
        expr: max by (cluster, quota) (gpuledger_quota_oldest_wait_seconds) > 4 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod has waited more than 4 hours in the GPU quota {{ $labels.quota }}.
          runbook: docs/failures.md

      # Long enough for an autoscaler to bring a GPU node.
      - alert: GpuledgerReleasedPodsUnschedulable
        expr: max by (cluster, quota) (gpuledger_quota_unschedulable_gpus) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Released pods that no node can take hold {{ $value }} GPUs of the quota {{ $labels.quota }}.
          runbook: docs/failures.md
