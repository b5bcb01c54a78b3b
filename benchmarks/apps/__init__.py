"""The same jobs, written for each system. These run in the system's own processes and Python environment.

Each module has `connect()`, `enqueue_page(job, numbers)` and `enqueue_one(job, number)`, for the producer. It may
add `preload_page`, a quicker way to load a backlog.
"""
