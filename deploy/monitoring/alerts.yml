# Every process reports the same figures, so each rule takes the maximum over the instances and fires once.
groups:
  - name: cronfan
    rules:
      - alert: CronfanOverdue
        expr: max without (instance) (cronfan_overdue) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job_name }} has a period that is unfinished past its deadline."
          description: "Run `cronfan status` and `cronfan runs {{ $labels.job_name }}`."

      - alert: CronfanBacklogOld
        expr: >-
          max without (instance) (cronfan_oldest_due_item_age_seconds) > 900
          unless max without (instance) (cronfan_paused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "An item of {{ $labels.job_name }} has been due for over 15 minutes."
          description: "Add workers, or raise the job's rate or concurrency."

      - alert: CronfanDeadItems
        expr: max without (instance) (cronfan_dead_items) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job_name }} has dead items."
          description: "Remove the cause, then run `cronfan retry {{ $labels.job_name }}`."

      - alert: CronfanNoWorker
        expr: >-
          max without (instance) (cronfan_job_workers) == 0
          and max without (instance) (cronfan_oldest_due_item_age_seconds) > 0
          unless max without (instance) (cronfan_paused) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job_name }} has due items, and no worker takes it."
          description: "Start a worker whose --jobs includes it."

      - alert: CronfanOutboxLag
        expr: >-
          max without (instance) (cronfan_outbox_lag_seconds) > 900
          unless max without (instance) (cronfan_paused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Items of {{ $labels.job_name }} are not leaving the outbox."
          description: "Run `cronfan doctor`. If the broker is well, the workers are behind."

      - alert: CronfanUnplannable
        expr: max without (instance) (cronfan_unplannable) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job_name }} cannot be planned."
          description: "`cronfan status` names the cause."

      - alert: CronfanNoLeader
        expr: max without (instance) (cronfan_leader) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No scheduler leads, so no run starts or finishes."
          description: "Start a scheduler, or read the logs of those that run."

      - alert: CronfanDatabaseDown
        expr: max without (instance) (cronfan_database_up) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "cronfan's database cannot be read."
          description: "Run `cronfan doctor`."

      - alert: CronfanMetricsMissing
        expr: absent(cronfan_database_up)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No cronfan metrics arrive, so no other cronfan alert can fire."
          description: "Check that `cronfan web` runs, and that Prometheus has its token."
