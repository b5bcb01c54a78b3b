"""Items, from their insert to their deletion, with their outbox rows, attempts and stale inputs."""
