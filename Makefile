# Each target installs what it needs into .venv, except gpu-check.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: train test test-slow lint docs gpu-check
.PHONY: bench bench-drone bench-gym bench-networks bench-trictrac bench-kills bench-long
.PHONY: bench-vector bench-grids bench-tracking bench-rotorpy bench-games bench-search bench-ranks
.PHONY: bench-teams bench-reppo bench-execution bench-workflow bench-cortex slurm-check
.PHONY: bench-memory bench-classic bench-samples bench-replay

train: .venv/base.installed
	$(BIN)/rl-train $(ARGS)

test: .venv/dev.installed
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/dev.installed
	$(PYTEST) -m slow $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/base.installed
	$(BIN)/python -m docs.generate_keys

bench: .venv/bench.installed .venv/mujoco.installed
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.against_release
	$(BIN)/python -m benchmarks.evaluation_share
	$(BIN)/python -m benchmarks.main_job
	$(BIN)/python -m benchmarks.scaling

bench-drone: .venv/base.installed
	$(BIN)/python -m benchmarks.drone_variants

bench-tracking: .venv/base.installed
	$(BIN)/python -m benchmarks.tracking $(ARGS)

bench-rotorpy: .venv/rotorpy.installed
	$(BIN)/python -m benchmarks.rotorpy_check $(ARGS)

bench-gym: .venv/box2d.installed .venv/mujoco.installed
	$(BIN)/python -m benchmarks.gym_scores $(ARGS)

bench-vector: .venv/atari.installed .venv/bench.installed
	$(BIN)/python -m benchmarks.vector $(ARGS)

bench-grids: .venv/minatar.installed .venv/minigrid.installed
	$(BIN)/python -m benchmarks.grids $(ARGS)

bench-networks: .venv/base.installed
	$(BIN)/python -m benchmarks.five_networks $(ARGS)

bench-memory: .venv/popgym.installed
	$(BIN)/python -m benchmarks.memory $(ARGS)

bench-classic: .venv/base.installed
	$(BIN)/python -m benchmarks.classic

bench-trictrac: .venv/base.installed
	$(BIN)/python -m benchmarks.trictrac $(ARGS)

bench-teams: .venv/mpe.installed
	$(BIN)/python -m benchmarks.multi_agent $(ARGS)

bench-games: .venv/games.installed
	$(BIN)/python -m benchmarks.connect_four

bench-reppo: .venv/mujoco.installed
	$(BIN)/python -m benchmarks.reppo $(ARGS)

bench-samples: .venv/mujoco.installed .venv/robotics.installed .venv/minari.installed
	$(BIN)/python -m benchmarks.few_samples $(ARGS)

bench-replay: .venv/base.installed
	$(BIN)/python -m benchmarks.large_replay

bench-execution: .venv/base.installed
	$(BIN)/python -m benchmarks.execution $(ARGS)

bench-workflow: .venv/export.installed .venv/joblib.installed
	$(BIN)/python -m benchmarks.workflow $(ARGS)

bench-search: .venv/optuna.installed .venv/joblib.installed
	$(BIN)/python -m benchmarks.search $(ARGS)

bench-ranks: .venv/mujoco.installed
	$(BIN)/python -m benchmarks.ranks

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
slurm-check: .venv/slurm.installed
	$(BIN)/python -m benchmarks.slurm_check

# Needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
bench-cortex: .venv/base.installed
	$(BIN)/python -m benchmarks.cortex_m4 $(ARGS)

bench-kills: .venv/base.installed
	$(BIN)/python -m benchmarks.kill_stress

bench-long: .venv/base.installed
	$(BIN)/python -m benchmarks.long_run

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
