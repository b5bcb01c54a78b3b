# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: Each kind of problem fires after its own wait, and once for two instances
    interval: 1m
    input_series:
      - {series: 'cronfan_problem{kind="overdue", job_name="invoices", instance="a"}', values: _ _ 1x1}
      - {series: 'cronfan_problem{kind="failed_run", job_name="invoices", instance="a"}', values: _ _ 1x1}
      - {series: 'cronfan_problem{kind="stalled", job_name="invoices", instance="a"}', values: _ _ 1x3}
      - {series: 'cronfan_problem{kind="failing", job_name="invoices", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="no_leader", instance="a"}', values: _ _ 1x3}
      - {series: 'cronfan_problem{kind="no_worker", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="unplannable", job_name="invoices", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="dead_items", job_name="invoices", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="calendar_ends", job_name="invoices", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="blocked_group", job_name="invoices", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="rejected_input", instance="a"}', values: _ _ 1x6}
      - {series: 'cronfan_problem{kind="held", job_name="invoices", instance="a"}', values: _ _ 1x16}
      - {series: 'cronfan_problem{kind="mismatch", job_name="invoices", instance="a"}', values: _ _ 1x16}
      - {series: 'cronfan_problem{kind="needs_approval", job_name="invoices", instance="a"}', values: _ _ 1x16}
      - {series: 'cronfan_problem{kind="stale", job_name="invoices", instance="a"}', values: _ _ 1x16}
      - {series: 'cronfan_problem{kind="orphaned", job_name="invoices", instance="a"}', values: _ _ 1x16}
      - {series: 'cronfan_problem{kind="paused", job_name="invoices", instance="a"}', values: _ _ 1x1441}
      - {series: 'cronfan_problem{kind="overdue", job_name="invoices", instance="b"}', values: _ _ 1x1}
    alert_rule_test:
      - {alertname: CronfanOverdue, eval_time: 1m, exp_alerts: []}
      - alertname: CronfanOverdue
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, kind: overdue, job_name: invoices}
            exp_annotations:
              summary: "invoices has a period that is past its deadline, or stuck behind an earlier one."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanFailedRun, eval_time: 1m, exp_alerts: []}
      - alertname: CronfanFailedRun
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, kind: failed_run, job_name: invoices}
            exp_annotations:
              summary: "A run of invoices failed."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanStalled, eval_time: 3m, exp_alerts: []}
      - alertname: CronfanStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, kind: stalled, job_name: invoices}
            exp_annotations:
              summary: "Due work of invoices does not move."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanFailing, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, kind: failing, job_name: invoices}
            exp_annotations:
              summary: "Calls of invoices keep failing or snoozing."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanNoLeader, eval_time: 3m, exp_alerts: []}
      - alertname: CronfanNoLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, kind: no_leader}
            exp_annotations:
              summary: "No scheduler leads, so no run starts or finishes."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanNoWorker, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanNoWorker
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, kind: no_worker}
            exp_annotations:
              summary: "No worker takes any job."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanUnplannable, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanUnplannable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, kind: unplannable, job_name: invoices}
            exp_annotations:
              summary: "invoices cannot be planned."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanDeadItems, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanDeadItems
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, kind: dead_items, job_name: invoices}
            exp_annotations:
              summary: "invoices has dead items."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanCalendarEnds, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanCalendarEnds
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, kind: calendar_ends, job_name: invoices}
            exp_annotations:
              summary: "invoices is running out of holidays."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanBlockedGroup, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanBlockedGroup
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, kind: blocked_group, job_name: invoices}
            exp_annotations:
              summary: "invoices has an ordered group that waits behind a dead item."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanRejectedInput, eval_time: 6m, exp_alerts: []}
      - alertname: CronfanRejectedInput
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, kind: rejected_input}
            exp_annotations:
              summary: Rows of the inbox could not become items.
              description: "`cronfan inbox` lists them with their reasons."
      - {alertname: CronfanHeld, eval_time: 16m, exp_alerts: []}
      - alertname: CronfanHeld
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, kind: held, job_name: invoices}
            exp_annotations:
              summary: "invoices is held through an outage of its provider."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanMismatch, eval_time: 16m, exp_alerts: []}
      - alertname: CronfanMismatch
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, kind: mismatch, job_name: invoices}
            exp_annotations:
              summary: "invoices has work that no worker's code fits."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanNeedsApproval, eval_time: 16m, exp_alerts: []}
      - alertname: CronfanNeedsApproval
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, kind: needs_approval, job_name: invoices}
            exp_annotations:
              summary: "invoices has work that waits for approval."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanStale, eval_time: 16m, exp_alerts: []}
      - alertname: CronfanStale
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, kind: stale, job_name: invoices}
            exp_annotations:
              summary: "invoices ran with input that has changed since."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanOrphaned, eval_time: 16m, exp_alerts: []}
      - alertname: CronfanOrphaned
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, kind: orphaned, job_name: invoices}
            exp_annotations:
              summary: "The scheduler's code lacks invoices."
              description: "`cronfan status` gives the reason and the fix."
      - {alertname: CronfanPaused, eval_time: 1441m, exp_alerts: []}
      - alertname: CronfanPaused
        eval_time: 1442m
        exp_alerts:
          - exp_labels: {severity: warning, kind: paused, job_name: invoices}
            exp_annotations:
              summary: "invoices has been paused for a day."
              description: "`cronfan status` gives the reason and the fix."

  - name: A failover is quiet
    interval: 1m
    input_series:
      - {series: 'cronfan_problem{kind="no_leader", instance="a"}', values: _ 1 stale}
    alert_rule_test:
      - {alertname: CronfanNoLeader, eval_time: 3m, exp_alerts: []}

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
