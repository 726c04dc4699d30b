groups:
  - name: labelsieve
    rules:
      - alert: LabelsieveVendorSilent
        expr: >-
          labelsieve_vendor_silence_seconds > 24 * 3600
          or ignoring (cap) labelsieve_blocked{cap="vendor_silent"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests of {{ $labels.stream }} have had no answer for a day, or until they expired."

      - alert: LabelsieveBudgetNearlySpent
        expr: labelsieve_budget_left_labels / labelsieve_budget_labels < 0.1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has {{ $value | humanizePercentage }} of max_labels left."

      - alert: LabelsieveDailyBudgetNearlySpent
        expr: labelsieve_daily_budget_left_labels / labelsieve_daily_budget_labels < 0.1
        labels: {severity: info}
        annotations:
          summary: "The job has {{ $value | humanizePercentage }} of max_per_day left until 00:00 UTC."

      # Against the interval's low end, so that a lucky start on few answers sets no mark.
      - alert: LabelsieveAccuracyFalling
        expr: >-
          max_over_time(labelsieve_audit_interval_ratio{end="low"}[7d])
          - ignoring (end) labelsieve_audit_accuracy_ratio > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The accuracy of {{ $labels.stream }} is {{ $value | humanizePercentage }} below what it surely had this week."

      - alert: LabelsieveClassMissed
        expr: labelsieve_recall_interval_ratio{end="high"} < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} finds at most {{ $value | humanizePercentage }} of the class {{ $labels.class }}."

      - alert: LabelsieveLagGrowing
        expr: >-
          sum without (partition) (labelsieve_lag_records) > 100
          and sum without (partition) (delta(labelsieve_lag_records[10m])) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The job is {{ $value }} records behind on {{ $labels.topic }}, and is not catching up."

      - alert: LabelsieveSensorProblem
        expr: labelsieve_sensor_problems > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A sensor of {{ $labels.stream }} has the problem {{ $labels.problem }}: see `labelsieve status`."

      - alert: LabelsieveManyUnknown
        expr: labelsieve_unknown_ratio > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Many samples of {{ $labels.stream }} are unknown: see `labelsieve status --by source`."

      - alert: LabelsieveDeadLetters
        expr: time() - labelsieve_last_dead_letter_timestamp_seconds < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "The job refused records in the last 15 minutes: see `labelsieve dead-letters list`."

      - alert: LabelsieveVersionKeptBack
        expr: labelsieve_model_kept_back == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest version of {{ $labels.stream }} is worse on its holdout set: `labelsieve status` says how."

      - alert: LabelsieveFitFailing
        expr: labelsieve_fit_failing == 1
        labels: {severity: critical}
        annotations:
          summary: "The last fit of {{ $labels.stream }} failed: `labelsieve status` shows the error."

      # The job itself reports its lag, so a stopped job shows none.
      - alert: LabelsieveJobStopped
        expr: time() - labelsieve_last_read_timestamp_seconds > 10 * 60
        labels: {severity: critical}
        annotations:
          summary: "The job has not read its input for {{ $value | humanizeDuration }}."

      # The exporter is known by its metric, because each Prometheus names its scrape jobs in its own way.
      - alert: LabelsieveMetricsMissing
        expr: >-
          labelsieve_ledger_up == 0
          or (up == 0 and on (job, instance) last_over_time(labelsieve_ledger_up[7d]))
          or on () absent(labelsieve_ledger_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The exporter is down or cannot read the ledger, so no other alert can fire."
