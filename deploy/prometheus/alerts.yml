# docs/alerts.md says what to do about each alert.
#
# A shard's gauges are read with `max by (shard)`: around a change of leader, two schedulers may report them.
groups:
  - name: scaling
    rules:
      # With no executor the divisor is 1, so that waiting runs still show demand for an executor. With no leader, the
      # ratio has no value.
      - record: stepwell:executor_demand:ratio
        expr: |
          ((sum(stepwell_executor_slots_busy) or vector(0)) + sum(max by (shard) (stepwell_ready_runs)))
          / clamp_min(sum(stepwell_executor_slots) or vector(0), 1)

  - name: availability
    rules:
      # When DNS finds no instance, there is no `up` series to be 0.
      - alert: StepwellServiceDown
        expr: |
          max by (job) (up{job=~"ingress|scheduler|executor|recorder"}) == 0
          or absent(up{job="ingress"})
          or absent(up{job="scheduler"})
          or absent(up{job="executor"})
          or absent(up{job="recorder"})
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No {{ $labels.job }} is up" }

      - alert: StepwellNoLeader
        expr: max by (shard) (stepwell_shard_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Shard {{ $labels.shard }} has no leader" }

      - alert: StepwellNatsDisconnected
        expr: min by (service, instance) (stepwell_nats_connected) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The {{ $labels.service }} at {{ $labels.instance }} has lost NATS" }

  - name: keeping-up
    rules:
      - alert: StepwellReadyRunsOld
        expr: max by (shard) (stepwell_ready_oldest_seconds) > 60
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "Runs of shard {{ $labels.shard }} wait over a minute for an executor" }

      - alert: StepwellTasksUnserved
        expr: |
          max by (organization, queue) (stepwell_tasks_waiting) > 0
          and max by (organization, queue) (stepwell_task_queue_has_worker) == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "No worker polls the queue {{ $labels.queue }} of {{ $labels.organization }}" }

      - alert: StepwellTriggersOld
        expr: max(stepwell_triggers_oldest_seconds) > 60
        for: 2m
        labels: { severity: warning }
        annotations: { summary: Triggers wait over a minute in NATS }

      - alert: StepwellRecorderLag
        expr: max by (shard) (stepwell_recorder_lag_seconds) > 60
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The store is over a minute behind shard {{ $labels.shard }}" }

      # 256 MiB is the default of STEPWELL_MAX_UNRECORDED_BYTES.
      - alert: StepwellUnrecordedNearLimit
        expr: max(stepwell_unrecorded_bytes) > 0.75 * 256 * 1024 * 1024
        for: 1m
        labels: { severity: critical }
        annotations: { summary: Unrecorded history is near the limit at which starts are refused }

      # `for` is longer than the window, so that a single error does not fire the alert.
      - alert: StepwellStoreErrors
        expr: sum(rate(stepwell_store_errors_total[2m])) > 0
        for: 3m
        labels: { severity: warning }
        annotations: { summary: The store keeps failing }

      - alert: StepwellSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(stepwell_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Over 1% of commits take more than half a second }

      # The other codes mean that the caller made a mistake.
      - alert: StepwellRefusingRequests
        expr: sum by (code) (rate(stepwell_http_refusals_total{code=~"OVERLOADED|UNAVAILABLE"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "Requests keep being refused with {{ $labels.code }}" }

  # `increase` misses what a process counted before its first scrape, and these events tend to happen just then, after a
  # crash. So the `unless` clauses add the counters that are new.
  - name: outcomes
    rules:
      - alert: StepwellDataLoss
        expr: time() - (max by (shard) (last_over_time(stepwell_data_loss_timestamp_seconds[5m])) > 0) < 24 * 3600
        labels: { severity: critical }
        annotations: { summary: "NATS lost data, and shard {{ $labels.shard }} was rebuilt from the store" }

      - alert: StepwellUnknownOutcomes
        expr: |
          sum(
            increase(stepwell_unknown_effects_total[1h]) > 0
            or (stepwell_unknown_effects_total > 0
              unless last_over_time(stepwell_unknown_effects_total[1d] offset 1h))
          )
        labels: { severity: warning }
        annotations: { summary: A change may or may not have taken effect }

      - alert: StepwellRunRestarts
        expr: |
          sum(
            increase(stepwell_run_restarts_total[15m]) > 0
            or (stepwell_run_restarts_total > 0
              unless last_over_time(stepwell_run_restarts_total[1d] offset 15m))
          )
        labels: { severity: warning }
        annotations: { summary: Runs were restarted because their executor fell silent }

      - alert: StepwellDeadLetters
        expr: |
          sum(
            increase(stepwell_dead_letters_total[1h]) > 0
            or (stepwell_dead_letters_total > 0
              unless last_over_time(stepwell_dead_letters_total[1d] offset 1h))
          )
        labels: { severity: warning }
        annotations: { summary: Triggers were kept as dead letters and started no run }

      # The minimum count keeps a few failures on an idle engine from firing the alert.
      - alert: StepwellRunsFailing
        expr: |
          sum(rate(stepwell_runs_finished_total{status="failed"}[10m]))
            / sum(rate(stepwell_runs_finished_total[10m])) > 0.1
          and sum(increase(stepwell_runs_finished_total{status="failed"}[10m])) >= 10
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over a tenth of runs fail }
