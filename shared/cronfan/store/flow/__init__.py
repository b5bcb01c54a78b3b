"""What makes items wait: limits, outage holds and groups."""
