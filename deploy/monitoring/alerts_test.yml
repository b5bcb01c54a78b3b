# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: An overdue job fires at once, and once for two instances
    interval: 1m
    input_series:
      - series: 'cronfan_overdue{job_name="invoices", instance="a"}'
        values: 0x4 1x10
      - series: 'cronfan_overdue{job_name="invoices", instance="b"}'
        values: 0x4 1x10
      - series: 'cronfan_overdue{job_name="reports", instance="a"}'
        values: 0x15
    alert_rule_test:
      - {alertname: CronfanOverdue, eval_time: 4m, exp_alerts: []}
      - alertname: CronfanOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job_name: invoices}
            exp_annotations:
              summary: "invoices has a period that is unfinished past its deadline."
              description: "Run `cronfan status` and `cronfan runs invoices`."

  - name: An old backlog fires unless its job is paused
    interval: 1m
    input_series:
      - series: 'cronfan_oldest_due_item_age_seconds{job_name="invoices", instance="a"}'
        values: 600+60x20
      - series: 'cronfan_paused{job_name="invoices", instance="a"}'
        values: 0x20
      - series: 'cronfan_oldest_due_item_age_seconds{job_name="reports", instance="a"}'
        values: 600+60x20
      - series: 'cronfan_paused{job_name="reports", instance="a"}'
        values: 1x20
    alert_rule_test:
      - {alertname: CronfanBacklogOld, eval_time: 10m, exp_alerts: []}
      - alertname: CronfanBacklogOld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: invoices}
            exp_annotations:
              summary: "An item of invoices has been due for over 15 minutes."
              description: "Add workers, or raise the job's rate or concurrency."

  - name: Dead items fire unless they are retried soon
    interval: 1m
    input_series:
      - series: 'cronfan_dead_items{job_name="invoices", instance="a"}'
        values: 3x10
      - series: 'cronfan_dead_items{job_name="reports", instance="a"}'
        values: 3 3 0x8
    alert_rule_test:
      - {alertname: CronfanDeadItems, eval_time: 4m, exp_alerts: []}
      - alertname: CronfanDeadItems
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: invoices}
            exp_annotations:
              summary: "invoices has dead items."
              description: "Remove the cause, then run `cronfan retry invoices`."

  - name: A job without a worker fires only if it has due items
    interval: 1m
    input_series:
      - series: 'cronfan_job_workers{job_name="invoices", instance="a"}'
        values: 0x10
      - series: 'cronfan_oldest_due_item_age_seconds{job_name="invoices", instance="a"}'
        values: 1+60x10
      - series: 'cronfan_job_workers{job_name="reports", instance="a"}'
        values: 0x10
      - series: 'cronfan_oldest_due_item_age_seconds{job_name="reports", instance="a"}'
        values: 0x10
    alert_rule_test:
      - {alertname: CronfanNoWorker, eval_time: 4m, exp_alerts: []}
      - alertname: CronfanNoWorker
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job_name: invoices}
            exp_annotations:
              summary: "invoices has due items, and no worker takes it."
              description: "Start a worker whose --jobs includes it."

  - name: A stuck outbox fires unless its job is paused
    interval: 1m
    input_series:
      - series: 'cronfan_outbox_lag_seconds{job_name="invoices", instance="a"}'
        values: 901+60x10
      - series: 'cronfan_outbox_lag_seconds{job_name="reports", instance="a"}'
        values: 901+60x10
      - series: 'cronfan_paused{job_name="reports", instance="a"}'
        values: 1x10
    alert_rule_test:
      - {alertname: CronfanOutboxLag, eval_time: 4m, exp_alerts: []}
      - alertname: CronfanOutboxLag
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: invoices}
            exp_annotations:
              summary: "Items of invoices are not leaving the outbox."
              description: "Run `cronfan doctor`. If the broker is well, the workers are behind."

  - name: A job that cannot be planned fires
    interval: 1m
    input_series:
      - series: 'cronfan_unplannable{job_name="invoices", instance="a"}'
        values: 1x10
      - series: 'cronfan_unplannable{job_name="reports", instance="a"}'
        values: 0x10
    alert_rule_test:
      - {alertname: CronfanUnplannable, eval_time: 4m, exp_alerts: []}
      - alertname: CronfanUnplannable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job_name: invoices}
            exp_annotations:
              summary: "invoices cannot be planned."
              description: "`cronfan status` names the cause."

  - name: A failover is quiet, and a lasting gap fires
    interval: 1m
    input_series:
      - series: 'cronfan_leader{instance="a"}'
        values: 1 0 1 1 0x10
    alert_rule_test:
      - {alertname: CronfanNoLeader, eval_time: 3m, exp_alerts: []}
      - alertname: CronfanNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No scheduler leads, so no run starts or finishes."
              description: "Start a scheduler, or read the logs of those that run."

  - name: The database counts as down once no instance reaches it
    interval: 1m
    input_series:
      - series: 'cronfan_database_up{instance="a"}'
        values: 0x10
      - series: 'cronfan_database_up{instance="b"}'
        values: 1x4 0x5
    alert_rule_test:
      - {alertname: CronfanDatabaseDown, eval_time: 4m, exp_alerts: []}
      - alertname: CronfanDatabaseDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "cronfan's database cannot be read."
              description: "Run `cronfan doctor`."

  - name: Silence fires
    interval: 1m
    input_series:
      - series: 'cronfan_database_up{instance="a"}'
        values: 1 1 stale
    alert_rule_test:
      - {alertname: CronfanMetricsMissing, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanMetricsMissing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No cronfan metrics arrive, so no other cronfan alert can fire."
              description: "Check that `cronfan web` runs, and that Prometheus has its token."
