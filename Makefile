PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-heavy lint bench chaos soak constraints

demo: .venv/.product
	@$(BIN)/toolfleet demo

test: .venv/.dev
	@sh tests/install_programs.sh
	$(BIN)/pytest --numprocesses 3 --dist worksteal --ignore tests/heavy $(ARGS)

test-heavy: .venv/.dev
	@sh tests/install_programs.sh redis-server chromium node postgres rabbitmq-server firefox
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/heavy $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	@sh tests/install_programs.sh redis-server
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	@sh tests/install_programs.sh redis-server
	$(BIN)/python -m tests.chaos --calls 100000 --faults 200 $(ARGS)

soak: .venv/.dev
	@sh tests/install_programs.sh redis-server
	$(BIN)/python -m tests.chaos.soak $(ARGS)

constraints:
	$(PYTHON) -m venv --clear .venv-fresh
	.venv-fresh/bin/pip install --quiet --editable '.[dev]'
	{ head -n 1 constraints.txt; .venv-fresh/bin/pip freeze --exclude-editable; } > .venv-fresh/pins
	mv .venv-fresh/pins constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolfleet needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[all]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.product
