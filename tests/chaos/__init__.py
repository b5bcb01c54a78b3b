"""Real processes on private servers under seeded faults, judged by what the handlers themselves recorded."""
