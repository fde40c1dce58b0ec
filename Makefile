PYTHON_VERSION := $(shell cat .python-version)
# On Windows, the recipes need a POSIX shell, such as Git Bash.
ifeq ($(OS),Windows_NT)
PYTHON := py -$(PYTHON_VERSION)
SCRIPTS := Scripts
else
PYTHON := python$(PYTHON_VERSION)
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
STUBS := .tools/stubs
DEEPMIMO := .tools/deepmimo
INSTALL := $(BIN)/pip install --quiet
REQUIRE_PYTHON = $(if $(findstring Python $(PYTHON_VERSION).,$(shell $(PYTHON) --version 2>/dev/null)),,\
	$(error csilink needs Python $(PYTHON_VERSION) as `$(PYTHON)`: run `uv python install $(PYTHON_VERSION)`, \
	or get it from python.org, or pass PYTHON=/path/to/it))
PROTOC = $(STUBS)/$(SCRIPTS)/python -m grpc_tools.protoc -Iproto csilink/v1/csilink.proto \
	--python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1) \
	--descriptor_set_out=$(1)/csilink/v1/csilink.binpb --include_source_info

.PHONY: demo kernels test images examples soak paper lint stubs check-stubs

demo: .venv/.base
	$(BIN)/csilink demo $(ARGS)

# Fills Numba's cache, so that parallel tests and services do not each compile the same kernels.
kernels: .venv/.dev
	$(BIN)/python -m csilink.serving.warmup UE
	$(BIN)/python -m csilink.serving.warmup BS

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder $(ARGS)

images: .venv/.dev
	$(BIN)/pytest -m images $(ARGS)

examples: .venv/.trace $(DEEPMIMO)/.ready
	REQUIRE_TOOLS=1 $(BIN)/pytest -m examples $(ARGS)

soak: .venv/.dev
	REQUIRE_TOOLS=1 $(BIN)/pytest -m soak -s $(ARGS)

paper: .venv/.dev
	$(BIN)/csilink paper --out runs/paper $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: $(STUBS)/.ready
	$(call PROTOC,shared)

check-stubs: $(STUBS)/.ready
	rm -rf .tools/fresh && mkdir -p .tools/fresh/csilink/v1
	$(call PROTOC,.tools/fresh)
	for file in .tools/fresh/csilink/v1/*; do diff $$file shared/csilink/v1/ || exit 1; done

# An environment of another Python version, or one without pip, is replaced.
.venv/.python-$(PYTHON_VERSION):
	$(REQUIRE_PYTHON)
	@$(BIN)/pip --version 2>/dev/null | grep -qF '(python $(PYTHON_VERSION))' || $(PYTHON) -m venv --clear .venv
	@touch $@

$(BIN)/uv: .venv/.python-$(PYTHON_VERSION)
	$(BIN)/pip install --quiet uv

.venv/.base: pyproject.toml .venv/.python-$(PYTHON_VERSION)
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml tools/constraints.txt .venv/.python-$(PYTHON_VERSION)
	$(INSTALL) --constraint tools/constraints.txt --editable '.[dev]'
	touch $@ .venv/.base

.venv/.trace: .venv/.dev
	$(INSTALL) --constraint tools/constraints.txt --editable '.[trace]'
	touch $@

# DeepMIMO requires NumPy < 2.3, which has no wheel for Python 3.14. It also runs on the latest.
$(DEEPMIMO)/.ready: .python-version
	$(REQUIRE_PYTHON)
	$(PYTHON) -m venv --clear $(DEEPMIMO)
	$(DEEPMIMO)/$(SCRIPTS)/pip install --quiet matplotlib numpy requests scipy tqdm
	$(DEEPMIMO)/$(SCRIPTS)/pip install --quiet --no-deps 'deepmimo~=4.0.5'
	touch $@

$(STUBS)/.ready: tools/stubs.txt .python-version
	$(REQUIRE_PYTHON)
	$(PYTHON) -m venv --clear $(STUBS)
	$(STUBS)/$(SCRIPTS)/pip install --quiet --requirement tools/stubs.txt
	touch $@
