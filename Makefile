PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup $(if $(SEED),--hypothesis-seed $(SEED))
# The tests flush thousands of small files. A container's /dev/shm may be too small for them.
RAM_DISK = $(shell df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 2000000 { print $$6 }')

export PREFECT_SERVER_ANALYTICS_ENABLED := false
export DO_NOT_TRACK := 1
export AWS_EC2_METADATA_DISABLED := true
# Or each process that the tests start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test lint bench install torch

demo: $(VENV)/runnable
	$(BIN)/batchloom demo demo

check: lint
	$(if $(RAM_DISK),TMPDIR=$(RAM_DISK)) $(PYTEST) -m 'not system and not slow' -o tmp_path_retention_policy=failed

test: install torch
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p batchloom
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.compare $(BENCH)
	$(BIN)/python -m benchmarks.scaling $(BENCH)
	$(BIN)/python -m benchmarks.plans $(BENCH)

install: $(VENV)/installed

# Only a CPU build matches "+cpu", so this never fetches the several GB of a CUDA build.
torch: install
	@$(BIN)/pip show --quiet torch 2>/dev/null || $(BIN)/pip install --quiet 'torch==2.13.0+cpu' 2>/dev/null || \
		echo "pip found no CPU build of PyTorch, so its tests will be skipped. To run them, install torch in $(VENV)."

# The demo does not wait for the tools that only the tests need.
$(VENV)/runnable: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing batchloom in $(VENV). The first time, this takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing batchloom and its test tools in $(VENV). The first time, this takes a few minutes."
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/runnable

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "$(PYTHON) is not Python 3.11 or later. Name one that is, as in: make demo PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
