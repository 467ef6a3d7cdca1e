PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-minerl test-wheel lint docs

demo: .venv/.demo
	$(BIN)/python examples/quickstart.py

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-minerl:
	bash tests_minerl/install.sh
	.venv-minerl/bin/python -m pytest tests_minerl

test-wheel: .venv/.dev
	bash .ci/check_install.sh wheel

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/mkdocs build

.venv/.demo: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable ".[plot]"
	touch $@

.venv/.dev: .venv/.demo
	$(PIP) --editable ".[dev]"
	touch $@
