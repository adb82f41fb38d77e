# Each target installs what it needs into .venv, except gpu-check.
PYTHON ?= python3
BIN := .venv/bin
.PRECIOUS: .venv/%.installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: train test test-slow test-windows lint docs scores slurm-check gpu-check

train: .venv/base.installed
	$(BIN)/rl-train $(ARGS)

test: .venv/dev.installed
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/dev.installed
	$(PYTEST) -m slow $(ARGS)

# Needs root, Debian's apt and micromamba. It installs Wine, and a Windows Python in .wine.
test-windows: .venv/base.installed
	tests/wine.sh $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/base.installed
	$(BIN)/python -m docs.generate_keys

scores: .venv/all.installed
	$(BIN)/python -m benchmarks.scores $(ARGS)

# This runs one script of benchmarks/, as in `make bench-speed ARGS=rsl_rl`.
bench-%: .venv/bench,all.installed
	$(BIN)/python -m benchmarks.$* $(ARGS)

bench-robots: .venv/mjlab.installed
bench-rotorpy_check: .venv/rotorpy.installed

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
slurm-check: .venv/slurm.installed
	$(BIN)/python -m benchmarks.slurm_check

# For a GPU machine that may be offline: it uses the active Python, and installs nothing.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

.venv/base.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/%.installed: .venv/base.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
