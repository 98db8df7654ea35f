PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
PYTEST := pytest --numprocesses 3 --dist worksteal

# The tests that also run on other versions of Python, Redis and the dependencies.
CORE := tests/broker/test_batches.py tests/broker/test_approvals.py tests/broker/redis tests/broker/test_transport.py \
	tests/worker/test_attempts.py tests/worker/test_chords.py tests/worker/test_sent_tasks.py \
	tests/worker/test_celery_task_tool.py tests/broker/test_celery_internals.py tests/cli/test_run.py tests/test_local.py \
	tests/registry/test_function.py tests/registry/test_gate.py tests/registry/test_unknown_fields.py tests/gateway/test_batches.py
# Beside 3.11. The last is the newest.
PYTHONS := 3.12 3.13 3.14 3.15
NEWEST := $(lastword $(PYTHONS))
CONDA := $(CURDIR)/.venv-conda

.PHONY: demo test test-heavy test-lowest test-newest test-valkey test-deploy test-demos test-installs
.PHONY: lint bench chaos soak constraints

demo: $(VENV)/.product
	@$(BIN)/toolfleet demo

test: $(VENV)/.dev
	@sh tests/install_programs.sh
	$(BIN)/$(PYTEST) --ignore tests/heavy $(ARGS)

test-heavy: $(VENV)/.dev
	@sh tests/install_programs.sh redis-server chromium curl node npm postgres rabbitmq-server firefox
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/heavy --ignore tests/heavy/deploy $(ARGS)

test-lowest: .venv-lowest/.lowest
	@sh tests/install_programs.sh redis-server openssl
	.venv-lowest/bin/$(PYTEST) $(CORE) $(ARGS)

test-installs: $(VENV)/.dev
	bash .ci/installs $(PYTHON) $(BIN)

# These four take programs from conda-forge, with micromamba.

test-newest: $(CONDA)/python-$(NEWEST) $(CONDA)/redis
	$(MAKE) VENV=.venv-$(NEWEST) PYTHON=$</bin/python .venv-$(NEWEST)/.test
	PATH="$(CONDA)/redis/bin:$$PATH" .venv-$(NEWEST)/bin/$(PYTEST) $(CORE) $(ARGS)

test-valkey: $(VENV)/.dev $(CONDA)/valkey
	ln -sf valkey-server $(CONDA)/valkey/bin/redis-server
	PATH="$(CONDA)/valkey/bin:$$PATH" $(BIN)/$(PYTEST) $(filter tests/broker/% tests/worker/%,$(CORE)) $(ARGS)

test-deploy: $(VENV)/.dev $(CONDA)/deploy
	@sh tests/install_programs.sh redis-server openssl
	PATH="$(CONDA)/deploy/bin:$$PATH" $(BIN)/pytest tests/heavy/deploy $(ARGS)

# As for a user with no compiler, and then with no Redis either.
test-demos: $(PYTHONS:%=$(CONDA)/python-%)
	set -e; for version in $(PYTHONS); do \
		PIP_ONLY_BINARY=:all: $(MAKE) demo VENV=.venv-$$version PYTHON=$(CONDA)/python-$$version/bin/python </dev/null; \
		PATH= .venv-$$version/bin/toolfleet demo </dev/null | grep refunded; \
	done

lint: $(VENV)/.dev
	@sh tests/install_programs.sh luacheck npm
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	luacheck --quiet broker
	cd toolfleet/gateway && npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings .

bench: $(VENV)/.dev
	@sh tests/install_programs.sh redis-server
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.dev
	@sh tests/install_programs.sh redis-server
	$(BIN)/python -m tests.chaos $(ARGS)

soak: $(VENV)/.dev
	@sh tests/install_programs.sh redis-server
	$(BIN)/python -m tests.chaos.soak $(ARGS)

constraints:
	$(PYTHON) -m venv --clear .venv-fresh
	.venv-fresh/bin/pip install --quiet --editable '.[dev]'
	{ head -n 1 constraints.txt; .venv-fresh/bin/pip freeze --exclude-editable; } > .venv-fresh/pins
	mv .venv-fresh/pins constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolfleet needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[all]'
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.product

# The oldest versions have wheels only for the oldest Python, so PYTHON must be 3.11 here.
.venv-lowest/.lowest: pyproject.toml constraints-lowest.txt
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/pip install --quiet --requirement constraints-lowest.txt --editable '.[test]'
	@touch $@

CREATE = micromamba create --quiet --yes --prefix $@ --channel conda-forge

$(CONDA)/python-%:
	$(CREATE) python=$*

$(CONDA)/redis:
	$(CREATE) redis-server=8

$(CONDA)/valkey:
	$(CREATE) valkey-server

$(CONDA)/deploy:
	$(CREATE) 'docker-compose>=2' kubernetes-server kubernetes-client etcd
