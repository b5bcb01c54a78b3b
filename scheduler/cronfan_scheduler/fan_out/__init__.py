"""Reading sources, in child processes, and storing their items."""
