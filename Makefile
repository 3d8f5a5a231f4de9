PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PLAYGROUND := $(shell find service/playground examples -name node_modules -prune -o -type f -print)

.PHONY: serve playground test lint format bench openapi wheel clean

serve: $(VENV)/.installed  ## Serve on 127.0.0.1:8000; pass options as ARGS="--port 9000"
	$(BIN)/lowerdeck serve $(ARGS)

playground: $(VENV)/.installed-dev  ## Bundle the playground again, for a server that is running
	$(BIN)/python hatch_build.py

# The tests start many processes, and none should have to compile the source again.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q service/lowerdeck api_schemas
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

bench: $(VENV)/.installed  ## Needs Debian's mlir-22-tools; ARGS="--plot FILE" also draws time against size
	$(BIN)/pip install --disable-pip-version-check --quiet 'matplotlib>=3.8'
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python hatch_build.py check

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

openapi: $(VENV)/.installed
	$(BIN)/python -c 'from lowerdeck.server.app import openapi_json; print(openapi_json())' > $(VENV)/openapi.json
	mv $(VENV)/openapi.json api_schemas/openapi.json

wheel: $(BIN)/pip
	$(BIN)/pip wheel --no-deps --wheel-dir dist . ./api_schemas

clean:
	rm -rf .venv dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache
	rm -rf service/playground/node_modules service/lowerdeck/server/static

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# Installing bundles the playground.
$(VENV)/.installed: pyproject.toml $(PLAYGROUND) | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
