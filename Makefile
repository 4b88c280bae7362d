# Each target sets up what it needs in $(VENV). Pass arguments as in: make demo ARGS=photo.jpg
PYTHON ?= python3
VENV ?= .venv
GPU_VENV ?= .venv-gpu
JAX ?= jax
BIN = $(VENV)/bin

# Without these, glibc hands large buffers back after each call, and page faults swamp the timings.
BENCH = MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000 MALLOC_ARENA_MAX=1 \
	PYTHONPATH=examples:tests $(BIN)/python

.PHONY: demo examples models gpt2 test test-sweeps test-optimised check-device gpu-programs lint docs pictures bench bench-models bench-sharding bench-thresholds

demo: $(VENV)/.examples
	$(BIN)/python examples/photo.py $(ARGS)

examples: demo
	for name in denoise series stft tiles stencil; do $(BIN)/python examples/$$name.py || exit; done

models: $(VENV)/.models
	$(BIN)/python examples/check_models.py $(ARGS)

gpt2: $(VENV)/.models
	$(BIN)/python examples/gpt2.py $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m 'not sweep' $(ARGS)

test-sweeps: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m sweep $(ARGS)

# The other targets skip LLVM's optimiser, to save time. Users' programs go through it.
test-optimised: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal --optimised -m 'not sweep' -k 'random or range' $(ARGS)

# This one uses $(PYTHON) as it is, since that has the JAX for the accelerator.
check-device:
	$(PYTHON) -m benchmarks.device $(ARGS)

# XLA's GPU compiler, on Linux, with no GPU. It is large, so it has an environment of its own.
gpu-programs:
	$(MAKE) $(GPU_VENV)/.gpu VENV=$(GPU_VENV)
	$(GPU_VENV)/bin/python -m pytest -q -n auto --dist worksteal benchmarks/gpu $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

pictures: $(VENV)/.docs
	$(BIN)/python docs/draw.py

bench: $(VENV)/.bench
	$(BENCH) -m benchmarks $(ARGS)

bench-models: $(VENV)/.models
	$(BENCH) -m benchmarks models

bench-sharding: $(VENV)/.test
	$(BENCH) -m benchmarks.sharding

bench-thresholds: $(VENV)/.test
	$(BENCH) -m benchmarks.thresholds $(ARGS)
	$(MAKE) $(GPU_VENV)/.gpu VENV=$(GPU_VENV)
	$(GPU_VENV)/bin/python -m benchmarks.gpu.thresholds

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]' '$(JAX)'
	touch $@
