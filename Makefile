# Each target first sets up .venv, with nothing but Python 3.11+ at hand.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := dev,lab,local,otel,providers
# The tested versions. `make newest` goes without them.
PINS ?= -c constraints.txt

.PHONY: demo test lint prove-settings bench newest constraints
demo: $(VENV)/.base
	@$(BIN)/hames demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Checks that each setting's test fails when hames ignores the setting.
prove-settings: $(VENV)/.dev
	$(BIN)/python tests/settings/prove.py $(SETTINGS)

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/run.py

# Lint and tests with the newest versions that pyproject.toml allows, in a fresh environment.
newest:
	rm -rf build/newest
	$(MAKE) lint test VENV=build/newest PINS=

# Pins those newest versions, for every platform and Python.
constraints: | $(BIN)/uv
	echo uv | $(BIN)/uv pip compile --quiet pyproject.toml - --extra $(EXTRAS) --upgrade \
		--universal --python-version 3.11 --no-header --no-annotate -o constraints.txt >/dev/null

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hames needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PINS) uv

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(PINS) -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(PINS) -e '.[$(EXTRAS)]'
	@touch $@
