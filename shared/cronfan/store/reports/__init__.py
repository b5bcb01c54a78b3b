"""What operators and the leader read across all jobs: backlogs, facts for problems, statistics and the audit trail."""
