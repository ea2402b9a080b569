# Every target sets up the virtual environment first, if it is missing or out of date.
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# Override it with `make PYTHON=...`.
PYTHON ?= python$(shell cat .python-version)

# Chains and test workers are processes already; BLAS threads on top only compete with them.
export OMP_NUM_THREADS ?= 1
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: test manual calibrate demo lint docs wheel bench install

test: $(READY)
	$(BIN)/python -m pytest -n 2 $(ARGS)

manual: $(READY)
	$(BIN)/python -m pytest -n 2 -m manual tests/manual $(ARGS)

calibrate: $(READY)
	$(BIN)/python -m calibration $(ARGS)

demo: $(READY)
	$(BIN)/python examples/demo.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build --strict

wheel: $(READY)
	$(BIN)/python -m pytest -m wheel tests/manual/test_wheel.py

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

install: $(READY)

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
