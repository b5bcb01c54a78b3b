#!/bin/sh
# Adds the secrets that compose.yaml needs to the .env beside it. Those that are there already stay.
set -eu
umask 077
file="$(dirname "$0")/.env"
touch "$file"
for name in POSTGRES_PASSWORD RABBITMQ_PASSWORD CRONFAN_WEB_TOKEN; do
    grep -q "^$name=" "$file" && continue
    secret=$(openssl rand -hex 24)
    printf '\n%s=%s\n' "$name" "$secret" >>"$file"
done
