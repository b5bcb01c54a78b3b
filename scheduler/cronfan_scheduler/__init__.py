"""The scheduler service. Each duty is a single pass that takes the leader's term; `leadership` repeats them."""
