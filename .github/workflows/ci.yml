# actionlint accepts this workflow, but it has not run on GitHub yet.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:bookworm
      # Some tests make network namespaces and small disks of their own.
      options: --privileged
    steps:
      - name: Install what checkout and micromamba need
        run: apt-get update -qq && apt-get install -qq --yes bzip2 ca-certificates git python3
      - uses: actions/checkout@v4
        with:
          # The upgrade tests start the released commits.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Lint and test
        run: git config --global --add safe.directory "$PWD" && .ci/run

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    defaults:
      run:
        working-directory: deploy
    steps:
      - uses: actions/checkout@v4
      - name: Start the billing example
        run: ./make-secrets.sh && docker compose up --build --detach --wait scheduler worker web
      - name: Kill both schedulers, and start them again
        run: docker compose kill scheduler && docker compose up --detach --no-deps --wait scheduler
      - name: Wait for every month's summary
        run: |
          finished='length >= 3 and all(.state == "succeeded")'
          for _ in $(seq 100); do
            docker compose exec -T worker cronfan approve bill
            if docker compose exec -T worker cronfan runs summary --json | jq --exit-status "$finished"; then
              exit 0
            fi
            sleep 3
          done
          exit 1
      - name: Check that no customer has two invoices for a month
        run: |
          query='SELECT count(*) > 0 AND count(*) = count(DISTINCT (customer_id, month)) FROM invoices'
          test "$(docker compose exec -T postgres psql --username cronfan --no-align --tuples-only --command "$query")" = t
      - name: Show the logs
        if: failure()
        run: docker compose logs --tail 200
