"""The worker service: a supervisor, and processes that claim, run and complete items."""
