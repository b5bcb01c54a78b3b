# The billing example at full size, on one machine:
#   deploy/make-secrets.sh && docker compose --file deploy/compose.yaml up --build --scale worker=3
# For a release with a new format, first run `docker compose stop scheduler worker web`; see docs/upgrading.md.
name: cronfan

x-environment: &environment
  CRONFAN_APP: billing:app
  CRONFAN_DATABASE_URL: postgresql://cronfan:${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}@postgres:5432/cronfan
  CRONFAN_BROKER_URL: amqp://cronfan:${RABBITMQ_PASSWORD:?run deploy/make-secrets.sh}@rabbitmq:5672/

x-cronfan: &cronfan
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      BASE_IMAGE: ${BASE_IMAGE:-python:3.13-slim}
  environment: *environment
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *cronfan
  restart: unless-stopped
  depends_on:
    seed: {condition: service_completed_successfully}
    rabbitmq: {condition: service_healthy}
  healthcheck:
    test: [CMD, cronfan, health]
    interval: 30s
    timeout: 15s
    start_period: 30s

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: cronfan
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    # Images before 18 keep their data in /var/lib/postgresql/data instead.
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, because the image's temporary set-up server answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cronfan]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4.2-management
    restart: unless-stopped
    # The node's data folder is named after its host.
    hostname: rabbitmq
    # An early health check as root would leave a cookie file that the server cannot read.
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: cronfan
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?run deploy/make-secrets.sh}
    ports:
      - 127.0.0.1:${RABBITMQ_PORT:-5672}:5672
      - 127.0.0.1:${RABBITMQ_UI_PORT:-15672}:15672
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_listener, "5672"]
      interval: 10s
      timeout: 15s
      start_period: 90s

  migrate:
    <<: *cronfan
    command: [cronfan, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  seed:
    <<: *cronfan
    command: [python, billing.py]
    depends_on:
      migrate: {condition: service_completed_successfully}

  scheduler:
    <<: *service
    command: [cronfan, scheduler]
    deploy: {replicas: 2}

  worker:
    <<: *service
    command: [cronfan, worker]
    deploy: {replicas: 2}
    # Running items get 25 s, and handing back the rest takes up to 4 s more.
    stop_grace_period: 35s

  web:
    <<: *service
    command: [cronfan, web, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      CRONFAN_WEB_TOKEN: ${CRONFAN_WEB_TOKEN:?run deploy/make-secrets.sh}
      CRONFAN_WEB_ALLOWED_HOSTS: localhost,127.0.0.1
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 30s
      timeout: 15s
      start_period: 30s

volumes:
  postgres:
  rabbitmq:
