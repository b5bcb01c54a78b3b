"""How a worker process learns of work: from the outbox table, or from RabbitMQ."""
