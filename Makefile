PYTHON ?= python$(shell cat .python-version)
# The release that the project is tested with. The package itself accepts later ones.
TORCH ?= torch==2.16.0
BIN := .venv/bin
UV := $(BIN)/uv --system-certs
# uv downloads and compiles in parallel, which saves minutes over pip.
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraints deploy/constraints.txt $(TORCH)
# The first command takes the build of torch that suits the host, which saves several GB without a GPU.
install_extra = $(INSTALL) --torch-backend auto -e '.[$(1)]' \
	|| { echo "Retrying with the default build of torch."; $(INSTALL) -e '.[$(1)]'; }

.PHONY: demo test lint benchmark-gpu constraints

demo: .venv/.installed
	$(BIN)/lirads-node demo --exit

test: .venv/.installed-dev node_modules/.installed
	$(BIN)/python -m compileall -q processing sr_templates dicom_node
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

benchmark-gpu: .venv/.installed
	$(BIN)/python -m tests.benchmarks.gpu

# Pins the latest releases. torch's GPU libraries are left out, because they differ between its builds.
constraints: | $(BIN)/uv
	echo '# The versions that this release is tested with. Written by `make constraints`.' > deploy/constraints.txt
	echo $(TORCH) | $(UV) pip compile pyproject.toml --extra compare --constraints - --python $(BIN)/python \
		--no-header --no-annotate | grep -Ev '^(nvidia-|cuda-|triton=)' >> deploy/constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.installed: pyproject.toml deploy/constraints.txt | $(BIN)/uv
	$(call install_extra,train)
	touch $@

.venv/.installed-dev: pyproject.toml deploy/constraints.txt | $(BIN)/uv
	$(call install_extra,dev)
	touch $@ .venv/.installed

node_modules/.installed: package.json package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@
