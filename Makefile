# Needs only Python 3.11 or newer. Each target installs what it uses; ARGS goes to the program that it runs.
PYTHON = python3
VENV = .venv
ARGS =
# Arguments for the simulation, which `make chaos` runs first.
SIMULATION =
# Versions to install in place of those in constraints.txt.
SQLALCHEMY =
DJANGO =

BIN = $(VENV)/bin
INSTALLED = $(VENV)/installed$(SQLALCHEMY:%=-sqlalchemy-%)$(DJANGO:%=-django-%)
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check
CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
	sys.exit("cronfan needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.13 ...")'

# The demo and the tests start many processes, each of which would compile the source if Python could not cache it.
export PYTHONDONTWRITEBYTECODE =

.PHONY: help demo install test test-ci test-long test-compat test-django lint chaos bench

help:
	@echo 'make demo         see cronfan work, from a temporary environment'
	@echo 'make install      set up $(VENV) for development'
	@echo 'make test         the quick tests, on SQLite and a private PostgreSQL and RabbitMQ'
	@echo 'make test-ci      the slower ones: faults in real processes, MySQL, the browser and shipping'
	@echo 'make test-long    every pair of database, broker and fault'
	@echo 'make test-compat  test and test-ci on Python 3.13 and SQLAlchemy 2.0'
	@echo 'make test-django  the Django tests on Django 5.2 and 6, with Python 3.13'
	@echo 'make lint         ruff, mypy and import-linter'
	@echo 'make chaos        the simulation, and real processes under random faults'
	@echo 'make bench        cronfan against its peers'

# The RabbitMQ client is a runtime dependency, so only the database's URL can call for an extra.
demo:
	@$(CHECK_PYTHON)
	@set -e; \
	url="$${CRONFAN_DATABASE_URL:-$$(cat "$${CRONFAN_DATABASE_URL_FILE:-/dev/null}")}"; \
	case "$${url%%://*}" in *postgres*) extra='[postgres]';; *mysql*|*mariadb*) extra='[mysql]';; *) extra=;; esac; \
	venv=$$(mktemp -d); trap 'rm -rf "$$venv"' EXIT; trap 'exit 1' HUP INT TERM; \
	echo 'Installing cronfan into a temporary folder...'; \
	$(PYTHON) -m venv "$$venv"; \
	TMPDIR="$$venv" "$$venv/bin/python" $(PIP_INSTALL) --no-cache-dir --no-compile --constraint constraints.txt ".$$extra"; \
	"$$venv/bin/cronfan" demo $(ARGS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(CHECK_PYTHON)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	rm -f $(VENV)/installed*
	sed -e '$(SQLALCHEMY:%=s/^SQLAlchemy==.*/SQLAlchemy==%/)' -e '$(DJANGO:%=s/^Django==.*/Django==%/)' \
		constraints.txt > $(VENV)/constraints.txt
	$(BIN)/python $(PIP_INSTALL) --constraint $(VENV)/constraints.txt --editable '.[dev]'
	touch $@

test: $(INSTALLED)
	$(BIN)/pytest -n 3 --dist worksteal -m "not ci and not long" $(ARGS)

# These often wait for leases and time-outs, so more run at once.
test-ci: $(INSTALLED)
	$(BIN)/pytest -n 4 --dist worksteal -m "ci and not long" $(ARGS)

# pytest exits with 5 if ARGS selects no test of a part.
test-long: $(INSTALLED)
	$(BIN)/pytest -m "long and timed" $(ARGS) || [ $$? = 5 ]
	$(BIN)/pytest -n 4 --dist worksteal -m "long and not timed" $(ARGS) || [ $$? = 5 ]

test-compat: PYTHON = python3.13
test-compat: VENV = .venv-compat
test-compat:
	$(MAKE) test test-ci PYTHON=$(PYTHON) VENV=$(VENV) SQLALCHEMY=2.0.59

# Once for each version of Django in constraints.txt.
test-django: PYTHON = python3.13
test-django:
	set -e; for version in $$(sed -n 's/^Django==\([0-9.]*\).*/\1/p' constraints.txt); do \
		$(MAKE) test test-ci PYTHON=$(PYTHON) VENV=.venv-django DJANGO=$$version ARGS='tests/django $(ARGS)'; \
	done

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(INSTALLED)
	$(BIN)/python -m tests.simulation $(SIMULATION)
	$(BIN)/python -m tests.simulation --deploys 20 $(SIMULATION)
	$(BIN)/python -m tests.simulation --waits 60 --seeds 1-20 $(SIMULATION)
	$(BIN)/python -m tests.simulation --months 6 --seeds 1-20 $(SIMULATION)
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)
