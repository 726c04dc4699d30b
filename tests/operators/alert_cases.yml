# Each case has a series that must fire its alert, beside one that must not.
rule_files: [../../deploy/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a silent vendor
    interval: 1m
    input_series:
      - {series: 'labelsieve_vendor_silence_seconds{stream="silent"}', values: "86000+60x20"}
      - {series: 'labelsieve_vendor_silence_seconds{stream="slow"}', values: "3600+60x20"}
      - {series: 'labelsieve_vendor_silence_seconds{stream="expired"}', values: "0x20"}
      - {series: 'labelsieve_blocked{stream="expired",cap="vendor_silent"}', values: "1x20"}
      - {series: 'labelsieve_blocked{stream="silent",cap="vendor_silent"}', values: "0x15 1x5"}
      - {series: 'labelsieve_blocked{stream="slow",cap="max_open"}', values: "1x20"}
    alert_rule_test:
      - alertname: LabelsieveVendorSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, stream: silent}
            exp_annotations: {summary: "Requests of silent have had no answer for a day, or until they expired."}
          - exp_labels: {severity: warning, stream: expired, cap: vendor_silent}
            exp_annotations: {summary: "Requests of expired have had no answer for a day, or until they expired."}

  - name: budgets run low, and a budget of nothing is no alarm
    interval: 1m
    input_series:
      - {series: 'labelsieve_budget_labels{stream="low"}', values: "1000x2"}
      - {series: 'labelsieve_budget_left_labels{stream="low"}', values: "500 100 50"}
      - {series: 'labelsieve_budget_labels{stream="off"}', values: "0x2"}
      - {series: 'labelsieve_budget_left_labels{stream="off"}', values: "0x2"}
      - {series: labelsieve_daily_budget_labels, values: "2000x2"}
      - {series: labelsieve_daily_budget_left_labels, values: "2000 200 20"}
    alert_rule_test:
      - {alertname: LabelsieveBudgetNearlySpent, eval_time: 1m}
      - {alertname: LabelsieveDailyBudgetNearlySpent, eval_time: 1m}
      - alertname: LabelsieveBudgetNearlySpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, stream: low}
            exp_annotations: {summary: "low has 5% of max_labels left."}
      - alertname: LabelsieveDailyBudgetNearlySpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "The job has 1% of max_per_day left until 00:00 UTC."}

  - name: accuracy falls, unlike a wobble or a lucky start
    interval: 1m
    input_series:
      - {series: 'labelsieve_audit_accuracy_ratio{stream="drift"}', values: "0.9x10 0.7x20"}
      - {series: 'labelsieve_audit_interval_ratio{stream="drift",end="low"}', values: "0.85x10 0.6x20"}
      - {series: 'labelsieve_audit_accuracy_ratio{stream="wobble"}', values: "0.9x10 0.84x20"}
      - {series: 'labelsieve_audit_interval_ratio{stream="wobble",end="low"}', values: "0.85x10 0.78x20"}
      - {series: 'labelsieve_audit_accuracy_ratio{stream="lucky"}', values: "1x10 0.7x20"}
      - {series: 'labelsieve_audit_interval_ratio{stream="lucky",end="low"}', values: "0.44x10 0.62x20"}
    alert_rule_test:
      - alertname: LabelsieveAccuracyFalling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, stream: drift}
            exp_annotations: {summary: "The accuracy of drift is 15% below what it surely had this week."}

  - name: a class is missed, unlike one that has had a single audit
    interval: 1m
    input_series:
      - {series: 'labelsieve_recall_interval_ratio{stream="s",class="fall",end="high"}', values: "0.4x30"}
      - {series: 'labelsieve_recall_interval_ratio{stream="s",class="trip",end="high"}', values: "0.79x30"}
      - {series: 'labelsieve_recall_interval_ratio{stream="s",class="trip",end="low"}', values: "0x30"}
    alert_rule_test:
      - alertname: LabelsieveClassMissed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, stream: s, class: fall, end: high}
            exp_annotations: {summary: "s finds at most 40% of the class fall."}

  - name: lag grows, unlike a backlog that is being worked off
    interval: 1m
    input_series:
      - {series: 'labelsieve_lag_records{topic="samples",partition="0"}', values: "100+10x30"}
      - {series: 'labelsieve_lag_records{topic="samples",partition="1"}', values: "50x30"}
      - {series: 'labelsieve_lag_records{topic="labels",partition="0"}', values: "9000-100x30"}
    alert_rule_test:
      - {alertname: LabelsieveLagGrowing, eval_time: 10m}
      - alertname: LabelsieveLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, topic: samples}
            exp_annotations: {summary: "The job is 450 records behind on samples, and is not catching up."}

  - name: the very first dead letter fires, and the alert ends
    interval: 1m
    input_series:
      - {series: labelsieve_last_dead_letter_timestamp_seconds, values: "_x5 300x30"}
    alert_rule_test:
      - {alertname: LabelsieveDeadLetters, eval_time: 4m}
      - alertname: LabelsieveDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The job refused records in the last 15 minutes: see `labelsieve dead-letters list`."
      - {alertname: LabelsieveDeadLetters, eval_time: 25m}

  - name: the fit, the job and the ledger fail
    interval: 1m
    input_series:
      - {series: 'labelsieve_fit_failing{stream="s"}', values: "0x10 1x20"}
      - {series: labelsieve_last_read_timestamp_seconds, values: "0+60x10 600x20"}
      - {series: labelsieve_ledger_up, values: "1x10 0x20"}
    alert_rule_test:
      - {alertname: LabelsieveFitFailing, eval_time: 10m}
      - {alertname: LabelsieveJobStopped, eval_time: 15m}
      - {alertname: LabelsieveMetricsMissing, eval_time: 12m}
      - alertname: LabelsieveFitFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, stream: s}
            exp_annotations: {summary: "The last fit of s failed: `labelsieve status` shows the error."}
      - alertname: LabelsieveJobStopped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The job has not read its input for 20m 0s."}
      - alertname: LabelsieveMetricsMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The exporter is down or cannot read the ledger, so no other alert can fire."}

  - name: one exporter of two is down, under any job name, and another program's target is no alarm
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods",instance="a"}', values: "1x10 0x20"}
      - {series: 'labelsieve_ledger_up{job="kubernetes-pods",instance="a"}', values: "1x10 stale"}
      - {series: 'up{job="kubernetes-pods",instance="b"}', values: "1x30"}
      - {series: 'labelsieve_ledger_up{job="kubernetes-pods",instance="b"}', values: "1x30"}
      - {series: 'up{job="kubernetes-pods",instance="other"}', values: "0x30"}
    alert_rule_test:
      - alertname: LabelsieveMetricsMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: kubernetes-pods, instance: a}
            exp_annotations: {summary: "The exporter is down or cannot read the ledger, so no other alert can fire."}

  - name: the exporter's pod is replaced, which is no alarm, and then is gone with its target
    interval: 1m
    input_series:
      - {series: 'labelsieve_ledger_up{instance="old"}', values: "1x5 stale"}
      - {series: 'labelsieve_ledger_up{instance="new"}', values: "_x7 1x13 stale"}
    alert_rule_test:
      - {alertname: LabelsieveMetricsMissing, eval_time: 20m}
      - alertname: LabelsieveMetricsMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The exporter is down or cannot read the ledger, so no other alert can fire."}

  - name: many samples stay unknown in one stream, and only for a while in another
    interval: 1m
    input_series:
      - {series: 'labelsieve_unknown_ratio{stream="broken"}', values: "0.02x5 0.3x30"}
      - {series: 'labelsieve_unknown_ratio{stream="learnt"}', values: "0.02x5 0.3x8 0.03x21"}
    alert_rule_test:
      - alertname: LabelsieveManyUnknown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, stream: broken}
            exp_annotations: {summary: "Many samples of broken are unknown: see `labelsieve status --by source`."}

  - name: a sensor stays silent, and another's rate is off only for a moment
    interval: 30s
    input_series:
      - {series: 'labelsieve_sensor_problems{stream="s", problem="silent"}', values: "0x5 1x10"}
      - {series: 'labelsieve_sensor_problems{stream="s", problem="rate"}', values: "0x9 1 0x5"}
    alert_rule_test:
      - alertname: LabelsieveSensorProblem
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, stream: s, problem: silent}
            exp_annotations: {summary: "A sensor of s has the problem silent: see `labelsieve status`."}

  - name: a version is kept back
    interval: 1m
    input_series:
      - {series: 'labelsieve_model_kept_back{stream="s"}', values: "0x5 1x15"}
    alert_rule_test:
      - {alertname: LabelsieveVersionKeptBack, eval_time: 5m}
      - alertname: LabelsieveVersionKeptBack
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, stream: s}
            exp_annotations: {summary: "The newest version of s is worse on its holdout set: `labelsieve status` says how."}
