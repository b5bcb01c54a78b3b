# Needs only Python 3.11 or newer. Each target installs what it uses; ARGS goes to the program that it runs.
PYTHON = python3
VENV = .venv
ARGS =
# Arguments for the simulation, which `make chaos` runs first.
SIMULATION =
# A version of SQLAlchemy to install in place of the one in constraints.txt.
SQLALCHEMY =

BIN = $(VENV)/bin
INSTALLED = $(VENV)/installed$(SQLALCHEMY:%=-sqlalchemy-%)
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check
CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
	sys.exit("cronfan needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.13 ...")'

.PHONY: help demo install compiled test test-long test-compat lint chaos bench

help:
	@echo 'make demo         see cronfan work, from a temporary environment'
	@echo 'make install      set up $(VENV) for development'
	@echo 'make test         the tests, on private servers'
	@echo 'make test-long    the long matrix of databases, brokers and faults'
	@echo 'make test-compat  the tests on Python 3.13 and SQLAlchemy 2.0'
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
	PYTHONDONTWRITEBYTECODE= "$$venv/bin/cronfan" demo $(ARGS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(CHECK_PYTHON)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	rm -f $(VENV)/installed*
	sed '$(SQLALCHEMY:%=s/^SQLAlchemy==.*/SQLAlchemy==%/)' constraints.txt > $(VENV)/constraints.txt
	$(BIN)/python $(PIP_INSTALL) --constraint $(VENV)/constraints.txt --editable '.[dev]'
	touch $@

# The tests start hundreds of processes, each of which would compile the source where Python may not cache it.
compiled: $(INSTALLED)
	@$(BIN)/python -m compileall -q shared scheduler worker tools

test: compiled
	$(BIN)/pytest -n 3 --dist worksteal -m "not long" $(ARGS)

# pytest exits with 5 if ARGS selects no test of a part.
test-long: compiled
	$(BIN)/pytest -m "long and timed" $(ARGS) || [ $$? = 5 ]
	$(BIN)/pytest -n 3 --dist worksteal -m "long and not timed" $(ARGS) || [ $$? = 5 ]

test-compat: PYTHON = python3.13
test-compat: VENV = .venv-compat
test-compat:
	$(MAKE) test PYTHON=$(PYTHON) VENV=$(VENV) SQLALCHEMY=2.0.59

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: compiled
	$(BIN)/python -m tests.simulation $(SIMULATION)
	$(BIN)/python -m tests.chaos $(ARGS)

bench: compiled
	$(BIN)/python -m benchmarks $(ARGS)
