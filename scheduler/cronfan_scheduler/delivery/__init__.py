"""Getting messages into RabbitMQ, and replacing those that it loses."""
