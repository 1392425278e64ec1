PYTHON ?= python3
DOCKER ?= docker
VERSION := $(shell sed -n 's/^VERSION = "\(.*\)"/\1/p' lib/tpusystem/version.py)
TAG ?= $(VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed
# With hard links, any later install would touch these files, and Primed runs would take them for changed.
UV_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --link-mode=copy --compile-bytecode --constraint constraints.txt
PYTEST := $(BIN)/pytest --quiet --numprocesses=auto --dist=loadgroup --no-loadscope-reorder
# Without bytecode every process starts later, and pods cannot write it themselves.
COMPILE := $(BIN)/python -m compileall -q agent benchmarks cli lib operator sandbox
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo venv test test-fast test-long durations test-jax test-node conformance version images release bench soak soak-starts soak-training soak-findings soak-cubes lint docs format generate constraints

demo: $(INSTALLED)
	$(BIN)/tpusystem demo

# Only installs the project into .venv, which every other target does first.
venv: $(INSTALLED)

# docs/reference/testing.md describes the tiers. For example: make test ARGS="-n 4 -k sessions"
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

version:
	@echo $(VERSION)

# A node never pulls a tag that it already has, so a tag must never get new content. The worker is pushed last.
images:
	$(if $(REGISTRY),,$(error Say where to push them: make images REGISTRY=...))
	@if $(DOCKER) manifest inspect $(REGISTRY)/tpusystem-worker:$(TAG) >/dev/null 2>&1; then \
	  echo "$(REGISTRY) already has the tag $(TAG), and nodes would keep the images that they have pulled." >&2; \
	  echo "Use those images, or choose a new tag with TAG=NAME and set the chart's image.tag to it." >&2; \
	  exit 1; \
	fi
	set -e; for target in operator worker; do \
	  $(DOCKER) build --platform linux/amd64 --target $$target $(ARGS) --tag $(REGISTRY)/tpusystem-$$target:$(TAG) .; \
	  $(DOCKER) push $(REGISTRY)/tpusystem-$$target:$(TAG); \
	done

# Writes dist/. REGISTRY is where the images are, and DOWNLOAD_URL is where the files of dist/ will be served.
release: $(INSTALLED)
	$(BIN)/python -m scripts.release dist --registry="$(REGISTRY)" --image-tag="$(TAG)" --download-url="$(DOWNLOAD_URL)"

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

lint: $(INSTALLED) docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	for platform in win32 darwin; do $(BIN)/mypy --platform $$platform --cache-dir .mypy_cache/$$platform cli lib/tpusystem/client lib/tpusystem/notebook || exit; done
	$(BIN)/lint-imports

# Builds the manual into site/. A broken link, or a page that mkdocs.yml does not list, is an error.
docs: $(INSTALLED)
	$(BIN)/mkdocs build

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: $(INSTALLED)
	$(BIN)/python -m tpusystem.api.generate .
	$(BIN)/python -m scripts.python_reference
	$(BIN)/python -m tpusystem_cli.reference .
	$(BIN)/python -m scripts.release.generate

constraints: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --extra bench --no-header --no-annotate --output-file constraints.txt pyproject.toml
	$(BIN)/python -m tests.versions --pin

# Without compiled bytecode, every JAX process starts seconds later.
$(INSTALLED): pyproject.toml constraints.txt lib/tpusystem/version.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(UV_INSTALL) --editable ".[dev]"
	$(COMPILE)
	touch $@
