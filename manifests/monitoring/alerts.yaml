# Prometheus alerting rules. docs/troubleshooting/alerts.md says what to do about each.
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
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerNoStandby
        expr: count by (cluster) (gpuledger_leader) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one gpuledger replica is up. If it stops, GPU pods wait and the ledger may get a gap.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerUnprotected
        expr: max by (cluster) (gpuledger_unprotected) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An admission object of gpuledger is gone, so tenants can pass their quotas. `gpuledger doctor` says which.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerWatchStale
        expr: gpuledger_watch_age_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had no news of {{ $labels.resource }} from the API server for minutes."
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerLedgerBehind
        expr: gpuledger_ledger_lag_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds rows that Postgres has not taken. A restart now could lose them."
          runbook: docs/troubleshooting/alerts.md

      # A gap is mostly found at start-up, before the first scrape, so the counter is first seen above 0 and
      # increase() misses it. The second half covers a series that is new.
      - alert: GpuledgerCoverageGap
        expr: >-
          increase(gpuledger_coverage_gaps_total[1h]) > 0
          or (gpuledger_coverage_gaps_total > 0 unless last_over_time(gpuledger_coverage_gaps_total[1h] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: The ledger may have missed pods. The view gpuledger.coverage_gaps says when.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerRowsDropped
        expr: increase(gpuledger_ledger_rows_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped ledger rows in the last hour."
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerLongWait
        expr: max by (cluster, quota) (gpuledger_quota_oldest_wait_seconds) > 4 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod has waited more than 4 hours in the GPU quota {{ $labels.quota }}.
          runbook: docs/troubleshooting/alerts.md

      # Long enough for an autoscaler to bring a GPU node.
      - alert: GpuledgerReleasedPodsUnschedulable
        expr: max by (cluster, quota) (gpuledger_quota_unschedulable_gpus) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Released pods that no node can take hold {{ $value }} GPUs of the quota {{ $labels.quota }}.
          runbook: docs/troubleshooting/alerts.md

      # Pods that no node takes count as not starting too, and have the alert above.
      - alert: GpuledgerHoldersNotStarting
        expr: max by (cluster, quota) (gpuledger_quota_not_starting_gpus - gpuledger_quota_unschedulable_gpus) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pods that do not start hold {{ $value }} GPUs of the quota {{ $labels.quota }}.
            Its condition NotStarting names them.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerGuaranteeUnmet
        expr: max by (cluster, quota) (gpuledger_quota_condition{condition="GuaranteeUnmet"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods wait within the guarantee of the quota {{ $labels.quota }}. Its condition names them.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerCannotEvict
        expr: max by (cluster, quota) (gpuledger_quota_condition{condition="CannotEvict"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The quota {{ $labels.quota }} asks for reclaim or time-outs, and the operator has no right to evict.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerEvictionsFailing
        expr: sum by (cluster) (increase(gpuledger_errors_total{part="evict"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Evictions keep failing, so a guarantee or a time-out may not be kept. The leader's log names the pods.
          runbook: docs/troubleshooting/alerts.md

      # A series begins with its first evictions, which increase() misses. So one that is new counts in full.
      - alert: GpuledgerEvictionsSurging
        expr: >-
          sum by (cluster, quota, reason) (
            (gpuledger_evictions_total unless last_over_time(gpuledger_evictions_total[1h] offset 15m))
            or increase(gpuledger_evictions_total[15m])
          ) > 50
        labels: {severity: warning}
        annotations:
          summary: >-
            The quota {{ $labels.quota }} has evicted about {{ $value | printf "%.0f" }} pods in 15 minutes
            ({{ $labels.reason }}).
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerQuotaNotAsWritten
        expr: >-
          max by (cluster, quota, condition)
          (gpuledger_quota_condition{condition=~"PoolMissing|MembersOverlap|GuaranteesExceedPool|CannotMeasure"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The quota {{ $labels.quota }} does not work as it is written. Read its condition {{ $labels.condition }}.
          runbook: docs/troubleshooting/alerts.md

      - alert: GpuledgerBudgetNearlySpent
        expr: max by (cluster, quota) (gpuledger_quota_budget_used_gpu_hours / gpuledger_quota_budget_gpu_hours) >= 0.9
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The quota {{ $labels.quota }} has used {{ $value | humanizePercentage }} of its budget.
          runbook: docs/troubleshooting/alerts.md
