# Each target sets up what it needs in $(VENV). Pass arguments as in: make demo ARGS=photo.jpg
PYTHON ?= python3
VENV ?= .venv
GPU_VENV ?= .venv-gpu
# For a new $(VENV) with another release: make test JAX=jax==0.11.2 VENV=.venv-other
JAX ?= jax
BIN = $(VENV)/bin
PYTEST = -m pytest -q -n auto --dist worksteal

# Without these, glibc hands large buffers back after each call, and page faults swamp the timings.
BENCH = MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000 MALLOC_ARENA_MAX=1 \
	PYTHONPATH=examples:tests $(BIN)/python

.PHONY: demo examples models modernbert gpt_neo test test-all check-device gpu-programs lint docs pictures bench bench-models bench-sharding bench-thresholds

demo: $(VENV)/.examples
	$(BIN)/python examples/photo.py $(ARGS)

examples: demo
	for name in denoise series stft tiles stencil; do $(BIN)/python examples/$$name.py || exit; done

models: $(VENV)/.models
	$(BIN)/python examples/check_models.py $(ARGS)

modernbert gpt_neo: $(VENV)/.models
	$(BIN)/python examples/$@.py $(ARGS)

# tests/shares.py says what each SHARE of the cases is.
SHARE ?= quick
test: $(VENV)/.test
	$(BIN)/python $(PYTEST) --share=$(SHARE) $(ARGS)

# pip gives each of these Pythons another release of JAX.
test-all:
	$(MAKE) test SHARE=all PYTHON=python3.11 VENV=.venv-3.11
	$(MAKE) test SHARE=all PYTHON=python3.12 VENV=.venv-3.12
	$(MAKE) test ARGS=--optimised PYTHON=python3.11 VENV=.venv-3.11
	$(MAKE) test ARGS=--optimised PYTHON=python3.12 VENV=.venv-3.12
	JAX_CUSTOM_JVP3=1 JAX_CUSTOM_VJP3=1 JAX_REMAT3=1 $(MAKE) test PYTHON=python3.12 VENV=.venv-3.12
	$(MAKE) gpu-programs

# This one uses $(PYTHON) as it is, since that has the JAX for the accelerator.
check-device:
	$(PYTHON) -m benchmarks.device $(ARGS)

gpu-programs: $(GPU_VENV)/.gpu
	$(GPU_VENV)/bin/python $(PYTEST) benchmarks/gpu $(ARGS)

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

bench-thresholds: $(VENV)/.test $(GPU_VENV)/.gpu
	$(BENCH) -m benchmarks.thresholds $(ARGS)
	$(BENCH) -m benchmarks.thresholds --meshes $(ARGS)
	$(GPU_VENV)/bin/python -m benchmarks.gpu.thresholds

# The JAX that `pip install .` gives a user. No extra's packages may then move it.
$(VENV)/jax.txt: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e . '$(JAX)'
	$(BIN)/python -m pip freeze | grep '^jax==' | tee $@

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: $(VENV)/jax.txt
	$(BIN)/python -m pip install -q -e '.[$*]' -r $<
	touch $@

# XLA's GPU compiler, on Linux, with no GPU. It is large, so it has an environment of its own.
$(GPU_VENV)/.gpu: pyproject.toml
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install -q -e '.[gpu]'
	touch $@
