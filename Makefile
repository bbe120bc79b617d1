PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all test-installs simulate lint lock bench

demo: .venv/installed
	@$(BIN)/profiler demo

test: .venv/installed
	$(BIN)/pytest -q -n 2

test-all: .venv/installed
	$(BIN)/pytest -q -n 2 -m 'not installs'

test-installs: .venv/linters
	$(BIN)/pytest -q -m installs

simulate: .venv/installed
	SIMULATION_SEEDS=500 $(BIN)/pytest -q -n auto -m 'not installs' tests/scenarios/test_simulation.py

bench: .venv/installed
	$(BIN)/pip install --quiet --group browser
	$(BIN)/pip install --quiet --no-deps --group bench
	$(BIN)/python -m benchmarks

lint: .venv/linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@# uv keeps the pins that it finds, so only a disagreement with pyproject.toml shows.
	cp requirements.txt .venv/requirements.txt
	$(COMPILE) -o .venv/requirements.txt
	diff -u requirements.txt .venv/requirements.txt

lock: .venv/linters
	$(COMPILE) --upgrade -o requirements.txt

COMPILE = $(BIN)/uv pip compile --quiet --universal --python-version 3.14 --no-header \
	--no-annotate pyproject.toml

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit(\
		"This needs Python 3.14 or later. Name one with: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e '.[sandbox,build]' --group test
	@touch $@

.venv/linters: .venv/installed
	$(BIN)/pip install --quiet --group lint
	@touch $@
