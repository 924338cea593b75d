PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export PREFECT_SERVER_ANALYTICS_ENABLED := false
export DO_NOT_TRACK := 1
export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo test lint bench install torch

demo: install
	$(BIN)/batchloom demo demo

test: install torch
	$(BIN)/pytest -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p batchloom
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.compare $(BENCH)
	$(BIN)/python -m benchmarks.scaling $(BENCH)

install: $(VENV)/installed

# Only a CPU build matches "+cpu", so this never fetches the several GB of a CUDA build.
torch: install
	@$(BIN)/pip show --quiet torch 2>/dev/null || $(BIN)/pip install --quiet 'torch==2.13.0+cpu' 2>/dev/null || \
		echo "pip found no CPU build of PyTorch, so its tests will be skipped. To run them, install torch in $(VENV)."

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
