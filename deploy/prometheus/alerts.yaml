# For `rule_files`, with a job called `weir` that scrapes /metrics. Tune the thresholds for your load.
groups:
  - name: weir
    rules:
      - alert: WeirUnreachable
        expr: up{job="weir"} == 0 or absent(up{job="weir"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Weir does not answer

      - alert: WeirSystemDown
        expr: weir_system_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.system }} is down; `weir status` says why"

      - alert: WeirRefusingRecords
        expr: weir_system_taking_records == 0 and weir_system_up == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.system }} is paused or past a budget"

      # Rejected rows stay in the store until they are cleared, or move to files above `rejected_budget`.
      - alert: WeirRejectedRowsKept
        expr: weir_rejected_rows > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }} has rejected rows; see `weir rejected {{ $labels.system }}`"

      # Rows sent to a `route.Rejected` are not stored, so only this alert detects them.
      - alert: WeirRejectingRecords
        expr: |
          rate(weir_records_total{fate="rejected"}[5m])
            / ignoring (fate) rate(weir_records_total{fate="received"}[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }}/{{ $labels.cell }} rejects over 1% of its records"

      # An idle system takes no checkpoints, so this needs a non-empty log. Keep the threshold above `checkpoint_every`.
      - alert: WeirCheckpointOld
        expr: weir_checkpoint_age_seconds > 120 and weir_log_bytes > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }} has records that wait for a checkpoint"

      - alert: WeirConnectorDown
        expr: weir_connector_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }}/{{ $labels.cell }} is failing; `weir status` says why"

      # Lag is in messages, or in bytes for files. A source whose backlog is shrinking does not alert.
      - alert: WeirSourceLagging
        expr: weir_source_lag > 100000 and deriv(weir_source_lag[10m]) >= 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }}/{{ $labels.cell }} is behind, and not catching up"

      - alert: WeirSinkLagging
        expr: weir_sink_unsent_rows > 10000 and deriv(weir_sink_unsent_rows[10m]) >= 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }}/{{ $labels.cell }} has unsent rows, and is not catching up"
