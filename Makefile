PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-cluster test-local test-fast bench soak lint format generate constraints

demo: $(INSTALLED)
	$(BIN)/tpusystem demo

# The cluster's tests spend much of their time waiting, so the rest run beside them.
test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs=2 --keep-going test-cluster test-local

test-cluster: $(INSTALLED)
	$(BIN)/pytest --quiet -m cluster

test-local: $(INSTALLED)
	$(BIN)/pytest --quiet -m "not cluster"

test-fast: $(INSTALLED)
	$(BIN)/pytest -m "not cluster and not slow"

# For example: make bench ARGS="--only warm -o json"
bench: $(INSTALLED)
	@$(BIN)/python -m benchmarks $(ARGS)

soak: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: $(INSTALLED)
	$(BIN)/python -m tpusystem.api.generate .

constraints: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --extra dev --no-header --no-annotate --output-file constraints.txt pyproject.toml

# Without compiled bytecode, every JAX process starts seconds later.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q agent cli lib operator sandbox
	touch $@
