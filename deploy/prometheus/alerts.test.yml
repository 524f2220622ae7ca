# Run with `promtool test rules alerts.test.yml`. Samples are a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a service is down only when its last instance is
    interval: 1m
    input_series:
      - { series: 'up{job="ingress"}', values: 1x10 }
      - { series: 'up{job="scheduler"}', values: 1x10 }
      - { series: 'up{job="recorder"}', values: 1x10 }
      - { series: 'up{job="executor", instance="a"}', values: 0x10 }
      - { series: 'up{job="executor", instance="b"}', values: 1x4 0x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StepwellServiceDown, exp_alerts: [] }
      - eval_time: 6m
        alertname: StepwellServiceDown
        exp_alerts:
          - exp_labels: { severity: critical, job: executor }
            exp_annotations: { summary: No executor is up }

  - name: a service that DNS no longer finds is down
    interval: 1m
    input_series:
      - { series: 'up{job="ingress"}', values: 1x4 stale }
      - { series: 'up{job="scheduler"}', values: 1x4 stale }
      - { series: 'up{job="executor"}', values: 1x4 stale }
      - { series: 'up{job="recorder"}', values: 1x4 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: StepwellServiceDown, exp_alerts: [] }
      - eval_time: 6m
        alertname: StepwellServiceDown
        exp_alerts:
          - exp_labels: { severity: critical, job: ingress }
            exp_annotations: { summary: No ingress is up }
          - exp_labels: { severity: critical, job: scheduler }
            exp_annotations: { summary: No scheduler is up }
          - exp_labels: { severity: critical, job: executor }
            exp_annotations: { summary: No executor is up }
          - exp_labels: { severity: critical, job: recorder }
            exp_annotations: { summary: No recorder is up }

  - name: a standby or a change of leader is quiet, and a shard with no leader is not
    interval: 1m
    input_series:
      - { series: 'stepwell_shard_leader{shard="0", instance="a"}', values: 1 1 0x8 }
      - { series: 'stepwell_shard_leader{shard="0", instance="b"}', values: 0 0 0 1 1 0x5 }
      - { series: 'stepwell_shard_leader{shard="1", instance="a"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 2m, alertname: StepwellNoLeader, exp_alerts: [] }
      - { eval_time: 4m, alertname: StepwellNoLeader, exp_alerts: [] }
      - eval_time: 6m
        alertname: StepwellNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, shard: "0" }
            exp_annotations: { summary: Shard 0 has no leader }

  - name: a reconnection is quiet, and a lasting disconnection is not
    interval: 1m
    input_series:
      - { series: 'stepwell_nats_connected{service="executor", instance="a"}', values: 1 0 1 1 0x5 }
      - { series: 'stepwell_nats_connected{service="executor", instance="b"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 1m, alertname: StepwellNatsDisconnected, exp_alerts: [] }
      - eval_time: 5m
        alertname: StepwellNatsDisconnected
        exp_alerts:
          - exp_labels: { severity: critical, service: executor, instance: a }
            exp_annotations: { summary: The executor at a has lost NATS }

  - name: ready runs stay old
    interval: 1m
    input_series:
      - { series: 'stepwell_ready_oldest_seconds{shard="0"}', values: 5 90 5 5 90+60x5 }
    alert_rule_test:
      - { eval_time: 1m, alertname: StepwellReadyRunsOld, exp_alerts: [] }
      - { eval_time: 3m, alertname: StepwellReadyRunsOld, exp_alerts: [] }
      - eval_time: 6m
        alertname: StepwellReadyRunsOld
        exp_alerts:
          - exp_labels: { severity: warning, shard: "0" }
            exp_annotations: { summary: Runs of shard 0 wait over a minute for an executor }

  - name: triggers stay old, and the ingresses' figures are not added up
    interval: 1m
    input_series:
      - { series: 'stepwell_triggers_oldest_seconds{instance="a"}', values: 40x3 90+60x5 }
      - { series: 'stepwell_triggers_oldest_seconds{instance="b"}', values: 40x3 90+60x5 }
    alert_rule_test:
      - { eval_time: 3m, alertname: StepwellTriggersOld, exp_alerts: [] }
      - eval_time: 6m
        alertname: StepwellTriggersOld
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Triggers wait over a minute in NATS }

  - name: the store stays behind across a change of leader
    interval: 1m
    input_series:
      - { series: 'stepwell_recorder_lag_seconds{shard="0", instance="a"}', values: 1x3 90 stale }
      - { series: 'stepwell_recorder_lag_seconds{shard="0", instance="b"}', values: _x5 150+60x5 }
    alert_rule_test:
      - { eval_time: 3m, alertname: StepwellRecorderLag, exp_alerts: [] }
      - eval_time: 6m
        alertname: StepwellRecorderLag
        exp_alerts:
          - exp_labels: { severity: warning, shard: "0" }
            exp_annotations: { summary: The store is over a minute behind shard 0 }

  - name: unrecorded bytes near the limit, counted for each shard by itself
    interval: 1m
    input_series:
      - { series: 'stepwell_unrecorded_bytes{shard="0", instance="a"}', values: 150000000x3 210000000x5 }
      - { series: 'stepwell_unrecorded_bytes{shard="0", instance="b"}', values: 150000000x3 stale }
      - { series: 'stepwell_unrecorded_bytes{shard="1", instance="a"}', values: 150000000x9 }
    alert_rule_test:
      - { eval_time: 3m, alertname: StepwellUnrecordedNearLimit, exp_alerts: [] }
      - eval_time: 5m
        alertname: StepwellUnrecordedNearLimit
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Unrecorded history is near the limit at which starts are refused }

  - name: one store error is quiet, and a stream of them is not
    interval: 1m
    input_series:
      - { series: 'stepwell_store_errors_total', values: 0 1x6 2+5x10 }
    alert_rule_test:
      - { eval_time: 2m, alertname: StepwellStoreErrors, exp_alerts: [] }
      - { eval_time: 4m, alertname: StepwellStoreErrors, exp_alerts: [] }
      - eval_time: 12m
        alertname: StepwellStoreErrors
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: The store keeps failing }

  - name: commits turn slow
    interval: 1m
    input_series:
      - { series: 'stepwell_commit_seconds_bucket{le="0.4096"}', values: 0+100x15 1590+90x20 }
      - { series: 'stepwell_commit_seconds_bucket{le="0.8192"}', values: 0+100x36 }
      - { series: 'stepwell_commit_seconds_bucket{le="+Inf"}', values: 0+100x36 }
    alert_rule_test:
      - { eval_time: 15m, alertname: StepwellSlowCommits, exp_alerts: [] }
      - eval_time: 30m
        alertname: StepwellSlowCommits
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Over 1% of commits take more than half a second }

  - name: refusals count unless they are the caller's mistake
    interval: 1m
    input_series:
      - { series: 'stepwell_http_refusals_total{code="INVALID_REQUEST"}', values: 0+50x15 }
      - { series: 'stepwell_http_refusals_total{code="UNAVAILABLE"}', values: 0 3x15 }
      - { series: 'stepwell_http_refusals_total{code="OVERLOADED"}', values: 0x5 10+10x10 }
    alert_rule_test:
      - { eval_time: 5m, alertname: StepwellRefusingRequests, exp_alerts: [] }
      - eval_time: 10m
        alertname: StepwellRefusingRequests
        exp_alerts:
          - exp_labels: { severity: critical, code: OVERLOADED }
            exp_annotations: { summary: Requests keep being refused with OVERLOADED }

  - name: data loss fires for a day
    interval: 1m
    input_series:
      - { series: 'stepwell_data_loss_timestamp_seconds{shard="0"}', values: 0x4 300x1500 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StepwellDataLoss, exp_alerts: [] }
      - eval_time: 5m
        alertname: StepwellDataLoss
        exp_alerts:
          - exp_labels: { severity: critical, shard: "0" }
            exp_annotations: { summary: "NATS lost data, and shard 0 was rebuilt from the store" }
      - { eval_time: 24h10m, alertname: StepwellDataLoss, exp_alerts: [] }

  - name: an unknown outcome fires for a while, even if it precedes the first scrape
    interval: 1m
    input_series:
      - { series: 'stepwell_unknown_effects_total{instance="a"}', values: 0x4 1x90 }
      - { series: 'stepwell_unknown_effects_total{instance="b"}', values: _x75 1x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StepwellUnknownOutcomes, exp_alerts: [] }
      - eval_time: 5m
        alertname: StepwellUnknownOutcomes
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: A change may or may not have taken effect }
      - { eval_time: 70m, alertname: StepwellUnknownOutcomes, exp_alerts: [] }
      - eval_time: 76m
        alertname: StepwellUnknownOutcomes
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: A change may or may not have taken effect }

  - name: a restart fires for a while, even if it precedes the first scrape
    interval: 1m
    input_series:
      - { series: 'stepwell_run_restarts_total{instance="a"}', values: 0x4 1x90 }
      - { series: 'stepwell_run_restarts_total{instance="b"}', values: _x30 1x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StepwellRunRestarts, exp_alerts: [] }
      - eval_time: 5m
        alertname: StepwellRunRestarts
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Runs were restarted because their executor fell silent }
      - { eval_time: 25m, alertname: StepwellRunRestarts, exp_alerts: [] }
      - eval_time: 31m
        alertname: StepwellRunRestarts
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Runs were restarted because their executor fell silent }

  - name: a dead letter fires for a while, even if it precedes the first scrape
    interval: 1m
    input_series:
      - { series: 'stepwell_dead_letters_total{instance="a"}', values: 0x4 1x90 }
      - { series: 'stepwell_dead_letters_total{instance="b"}', values: _x75 1x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StepwellDeadLetters, exp_alerts: [] }
      - eval_time: 5m
        alertname: StepwellDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Triggers were kept as dead letters and started no run }
      - { eval_time: 70m, alertname: StepwellDeadLetters, exp_alerts: [] }
      - eval_time: 76m
        alertname: StepwellDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Triggers were kept as dead letters and started no run }

  - name: a growing share of runs fails
    interval: 1m
    input_series:
      - { series: 'stepwell_runs_finished_total{status="completed"}', values: 0+100x40 }
      - { series: 'stepwell_runs_finished_total{status="failed"}', values: 0+5x20 150+50x19 }
    alert_rule_test:
      - { eval_time: 20m, alertname: StepwellRunsFailing, exp_alerts: [] }
      - eval_time: 35m
        alertname: StepwellRunsFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Over a tenth of runs fail }

  - name: a few failures on an idle engine are quiet
    interval: 1m
    input_series:
      - { series: 'stepwell_runs_finished_total{status="failed"}', values: 0 1 2 3x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: StepwellRunsFailing, exp_alerts: [] }

  - name: demand counts busy slots and ready runs, also with no executor
    interval: 1m
    input_series:
      - { series: 'stepwell_executor_slots{instance="a"}', values: 100 stale }
      - { series: 'stepwell_executor_slots{instance="b"}', values: 100 stale }
      - { series: 'stepwell_executor_slots_busy{instance="a"}', values: 100 stale }
      - { series: 'stepwell_executor_slots_busy{instance="b"}', values: 80 stale }
      - { series: 'stepwell_ready_runs{shard="0"}', values: 70 70 }
      - { series: 'stepwell_ready_runs{shard="1"}', values: 50 50 }
    promql_expr_test:
      - expr: stepwell:executor_demand:ratio
        eval_time: 0m
        exp_samples: [{ labels: "stepwell:executor_demand:ratio", value: 1.5 }]
      - expr: stepwell:executor_demand:ratio
        eval_time: 1m
        exp_samples: [{ labels: "stepwell:executor_demand:ratio", value: 120 }]

  - name: only a queue with tasks and no worker is unserved
    interval: 1m
    input_series:
      - { series: 'stepwell_tasks_waiting{organization="o", queue="alone"}', values: 1x10 }
      - { series: 'stepwell_task_queue_has_worker{organization="o", queue="alone"}', values: 0x10 }
      - { series: 'stepwell_tasks_waiting{organization="o", queue="busy"}', values: 9x10 }
      - { series: 'stepwell_task_queue_has_worker{organization="o", queue="busy"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: StepwellTasksUnserved
        exp_alerts:
          - exp_labels: { severity: warning, organization: o, queue: alone }
            exp_annotations: { summary: No worker polls the queue alone of o }
