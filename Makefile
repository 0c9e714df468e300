PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: study test test-long lint install

study: install
	@test -e .git || git init --quiet
	$(BIN)/shadows configure $(ARGS)
	$(BIN)/dvc repro
	@$(BIN)/shadows summary

test: install
	$(BIN)/pytest -n 2 --dist loadgroup -m "not long" $(ARGS)

test-long: install
	$(BIN)/pytest -n 2 --dist loadgroup -m long $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# torch goes first and by its exact version, so that no other package chooses a build for it.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt $(shell grep '^torch==' constraints.txt)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
