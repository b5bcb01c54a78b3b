"""What is stored of each job: its definition, its links and its run-time schedules."""
