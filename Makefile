PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs golden benchmark

demo: $(VENV)/.agent
	$(BIN)/otel-slurm once --demo
	$(BIN)/otel-slurm run --demo

test: $(VENV)/.test
	$(BIN)/python -m pytest

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.test
	$(BIN)/python docs/generate_metrics.py
	$(BIN)/python docs/generate_events.py
	$(BIN)/python examples/grafana/generate.py

golden: $(VENV)/.test
	$(BIN)/python -m tests.golden.files

benchmark: $(VENV)/.test
	$(BIN)/python -m benchmarks.cost $(ARGS)

$(VENV)/.agent: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.agent
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
