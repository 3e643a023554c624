PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# More packages for the tests. Those of the GPU path also run on PyTorch, where it is installed.
WITH ?=

.PHONY: demo test lint pytest dev docs bench

demo: $(VENV)/.installed
	$(BIN)/multilinear demo --force

test: lint pytest

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pyright --pythonpath $(BIN)/python tests/user_script.py
	$(BIN)/lint-imports

pytest: dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

dev: $(VENV)/.installed-dev
	$(if $(WITH),$(BIN)/python -m pip install --quiet $(WITH))

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site
	@echo Open site/index.html

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
