"""What processes know of each other: the lease, the heartbeats, and values that count only once."""
