PYTHON ?= python3
BIN := .venv/bin
DATA ?= data

.PHONY: demo test test-long test-h100 test-wheel test-oldest accelerator lint docs study

demo: .venv/installed
	$(BIN)/protomf train synthetic --out runs/demo --overwrite --checkpoint-every 60
	$(BIN)/consistency audit runs/demo --k 2,5,10,20,50 --out runs/demo --overwrite

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

# Reordering would leave the files of few, slow tests to the end, and one worker idle.
test-long: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder --long -m 'long and not exact'
	$(BIN)/pytest -q -n 2 --dist loadfile --optimized -p tests.devices.tf32 -m exact

# CASES narrows the run, or is any one command: CASES='protomf train synthetic --out runs/h100'.
test-h100: .venv/gpu-compiler
	PYTHONPATH=$< $(BIN)/python -m tests.devices.h100 $(CASES)

test-wheel: .venv/installed-dev
	rm -rf runs/wheel
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir runs/wheel .
	PYTHON=$(PYTHON) .ci/check-install "$(CURDIR)"/runs/wheel/*.whl

# Every dependency at its declared lower bound, in a fresh environment. TESTS narrows the run.
test-oldest:
	$(PYTHON) -m venv --clear runs/oldest
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([^"]*\)".*/\1==\2/p' pyproject.toml > runs/oldest/bounds.txt
	runs/oldest/bin/pip install --quiet --no-compile --constraint runs/oldest/bounds.txt '.[dev]'
	runs/oldest/bin/pytest -q $(TESTS)

# It installs nothing: it takes .venv if that exists, and else the packages of PYTHON.
# With this flag, XLA checks each kernel that it makes with Triton against a plain one.
accelerator:
	XLA_FLAGS="--xla_gpu_verify_triton_fusion_numerics=true $$XLA_FLAGS" \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.benchmarks.accelerator

# DATA holds the folders ml-1m and lfm-countries.
study: .venv/installed-dev
	$(BIN)/python -m experiments.study "$(DATA)"
	$(BIN)/python -m experiments.study.page

# The site is written to runs/site.
docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

# XLA's GPU compiler (650 MB), without CUDA's libraries, in a folder that only test-h100 reads.
.venv/gpu-compiler: .venv/installed
	rm -rf $@
	jax=$$($(BIN)/python -c 'import jax; print(jax.__version__)') && \
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ jax-cuda13-plugin==$$jax \
		jax-cuda13-pjrt==$$jax nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88
