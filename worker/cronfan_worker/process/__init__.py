"""One worker process: it claims items, calls their handlers and records the outcomes."""
