"""RabbitMQ. This is the only package that imports pika, and nothing imports it unless a broker is set."""
