PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LISTEN ?= 127.0.0.1:9464
# Live tests mostly wait for Slurm, so more of them run at once than there are cores.
LIVE_WORKERS ?= 5

.PHONY: demo test test-fast test-live lint docs golden benchmark

demo: $(VENV)/.agent
	$(BIN)/otel-slurm once --demo
	@printf '\nThe agent now runs on this recorded cluster. Open http://$(LISTEN)/ for its status page; Ctrl-C stops it.\n'
	@$(BIN)/otel-slurm run --demo --listen $(LISTEN) --log-level warning

test: test-fast test-live

test-fast: $(VENV)/.test
	@echo "The fast tests take about 7 minutes on two cores. 'make test' then runs the live tests."
	$(BIN)/python -m pytest -m "not live" --numprocesses auto $(ARGS)

test-live: $(VENV)/.test
	@echo "The live tests take about 14 minutes. Those that lack root, Slurm, the Collector or Prometheus are skipped."
	$(BIN)/python -m pytest -m live --numprocesses $(LIVE_WORKERS) $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.test
	$(BIN)/python docs/generate.py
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
