PYTHON ?= python3
DOCKER ?= docker
TAG ?= $(shell sed -n 's/^appVersion: "*\([^"]*\)"*/\1/p' charts/tpusystem/Chart.yaml)
BIN := .venv/bin
INSTALLED := .venv/installed
# With hard links, any later install would touch these files, and Primed runs would take them for changed.
UV_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --link-mode=copy --compile-bytecode --constraint constraints.txt
PYTEST := $(BIN)/pytest --quiet --numprocesses=auto --dist=loadgroup --no-loadscope-reorder
# Without bytecode every process starts later, and pods cannot write it themselves.
COMPILE := $(BIN)/python -m compileall -q agent benchmarks cli lib operator sandbox
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-long durations test-jax test-node conformance images bench soak soak-starts soak-training soak-findings soak-cubes lint format generate constraints

demo: $(INSTALLED)
	$(BIN)/tpusystem demo

# docs/testing.md describes the tiers. For example: make test ARGS="-n 4 -k sessions"
test: $(INSTALLED)
	$(COMPILE)
	$(PYTEST) --tier=usual $(ARGS)

test-fast: $(INSTALLED)
	$(COMPILE)
	$(PYTEST) --tier=fast $(ARGS)

test-long: $(INSTALLED)
	$(COMPILE)
	$(PYTEST) --tier=long $(ARGS)

# From the last whole run of `make test`, and of `make test-long`.
durations: $(INSTALLED)
	$(BIN)/python -m tests.tiers

# On the oldest and the newest JAX and Python. For example: make test-jax ARGS="--only newest -k primed"
test-jax: $(INSTALLED)
	$(BIN)/python -m tests.versions $(ARGS)

# On the cluster of KUBECONFIG. For example: make conformance ARGS="--shape v5e:4x4"
conformance: $(INSTALLED)
	$(BIN)/pytest tests/conformance --kubeconfig="$(or $(KUBECONFIG),$(HOME)/.kube/config)" $(ARGS)

test-node: $(INSTALLED)
	$(BIN)/python -m tests.node $(ARGS)

images:
	$(if $(REGISTRY),,$(error Say where to push them: make images REGISTRY=...))
	set -e; for target in operator worker; do \
	  $(DOCKER) build --platform linux/amd64 --target $$target $(ARGS) --tag $(REGISTRY)/tpusystem-$$target:$(TAG) .; \
	  $(DOCKER) push $(REGISTRY)/tpusystem-$$target:$(TAG); \
	done

# For example: make bench ARGS="--only warm -o json"
bench: $(INSTALLED)
	@$(UV_INSTALL) --editable ".[bench]"
	@$(BIN)/python -m benchmarks $(ARGS)

soak: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak $(ARGS)

# For example: make soak-starts ARGS="--runs 50 --seed 7"
soak-starts: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak.same_as_new $(ARGS)

# For example: make soak-training ARGS="--faults 9 --seed 7"
soak-training: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak.training $(ARGS)

# For example: make soak-findings ARGS="--only pmap --runs 20"
soak-findings: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak.findings $(ARGS)

# For example: make soak-cubes ARGS="--faults 10 --seed 7"
soak-cubes: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak.cubes $(ARGS)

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
	$(BIN)/uv pip compile --quiet --extra bench --no-header --no-annotate --output-file constraints.txt pyproject.toml
	$(BIN)/python -m tests.versions --pin

# Without compiled bytecode, every JAX process starts seconds later.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(UV_INSTALL) --editable ".[dev]"
	$(COMPILE)
	touch $@
