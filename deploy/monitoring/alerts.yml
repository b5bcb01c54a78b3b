# cronfan decides what is a problem. These rules add only how long one may last, and how urgent it is.
# Every process reports the same figures, so each rule takes the maximum over the instances and fires once.
groups:
  - name: cronfan
    rules:
      - alert: CronfanOverdue
        expr: max without (instance) (cronfan_problem{kind="overdue"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} has a period that is past its deadline, or stuck behind an earlier one."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanFailedRun
        expr: max without (instance) (cronfan_problem{kind="failed_run"})
        labels: {severity: critical}
        annotations:
          summary: "A run of {{ $labels.job_name }} failed."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanStalled
        expr: max without (instance) (cronfan_problem{kind="stalled"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Due work of {{ $labels.job_name }} does not move."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanFailing
        expr: max without (instance) (cronfan_problem{kind="failing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.job_name }} keep failing or snoozing."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanNoLeader
        expr: max without (instance) (cronfan_problem{kind="no_leader"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No scheduler leads, so no run starts or finishes."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanNoWorker
        expr: max without (instance) (cronfan_problem{kind="no_worker"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker takes {{ or $labels.job_name `any job` }}."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanUnplannable
        expr: max without (instance) (cronfan_problem{kind="unplannable"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} cannot be planned."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanDeadItems
        expr: max without (instance) (cronfan_problem{kind="dead_items"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has dead items."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanCalendarEnds
        expr: max without (instance) (cronfan_problem{kind="calendar_ends"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} is running out of holidays."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanBlockedGroup
        expr: max without (instance) (cronfan_problem{kind="blocked_group"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has an ordered group that waits behind a dead item."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanRejectedInput
        expr: max without (instance) (cronfan_problem{kind="rejected_input"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rows of the inbox could not become items.
          description: "`cronfan inbox` lists them with their reasons."

      - alert: CronfanHeld
        expr: max without (instance) (cronfan_problem{kind="held"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} is held through an outage of its provider."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanMismatch
        expr: max without (instance) (cronfan_problem{kind="mismatch"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has work that no worker's code fits."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanNeedsApproval
        expr: max without (instance) (cronfan_problem{kind="needs_approval"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has work that waits for approval."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanStale
        expr: max without (instance) (cronfan_problem{kind="stale"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} ran with input that has changed since."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanOrphaned
        expr: max without (instance) (cronfan_problem{kind="orphaned"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The scheduler's code lacks {{ $labels.job_name }}."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanPaused
        expr: max without (instance) (cronfan_problem{kind="paused"})
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has been paused for a day."
          description: "`cronfan status` gives the reason and the fix."

      - alert: CronfanDatabaseDown
        expr: max without (instance) (cronfan_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "cronfan's database cannot be read."
          description: "Run `cronfan doctor`."

      - alert: CronfanMetricsMissing
        expr: absent(cronfan_database_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No cronfan metrics arrive, so no other cronfan alert can fire."
          description: "Check that `cronfan web` runs, and that Prometheus has its token."
