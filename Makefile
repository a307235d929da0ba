# ARGS goes to the command: make run ARGS="--port 9000", make test ARGS=tests/memory
# WORKERS is the number of test processes. 0 runs the tests in pytest's own process, as --pdb and -s need.
WORKERS ?= auto
# Not 3.15 yet: onnxruntime and py-rust-stemmers have no wheel for it.
VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check --constraint constraints.txt

# PostgreSQL comes from conda-forge where a tool for that exists, and otherwise from a wheel.
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
PROJECT := $(if $(CONDA),.,.[postgres])

# Prints the interpreter for .venv: PYTHON if set, then python$(VERSION) on the PATH, then one that uv or conda installs.
define FIND_PYTHON
has_version() { "$$1" -V 2>&1 | grep -q '^Python $(VERSION)\.'; }; \
if [ -n "$(PYTHON)" ]; then \
	has_version "$(PYTHON)" && echo "$(PYTHON)" && exit; \
	echo "PYTHON=$(PYTHON) is not Python $(VERSION)." >&2; exit 1; \
fi; \
for python in python$(VERSION) .python/bin/python; do has_version $$python && echo $$python && exit; done; \
if command -v uv >/dev/null; then \
	echo "Installing Python $(VERSION) with uv..." >&2; \
	uv python install --no-bin $(VERSION) >&2 && uv python find --system $(VERSION) && exit; \
fi; \
if [ -n "$(CONDA)" ]; then \
	echo "Installing Python $(VERSION) from conda-forge into .python..." >&2; \
	"$(CONDA)" create --yes --quiet --prefix "$$PWD/.python" --override-channels --channel conda-forge \
		python=$(VERSION) >&2 && echo .python/bin/python && exit; \
fi; \
echo "Matrix needs Python $(VERSION), and make could neither find nor install it." \
	"Put python$(VERSION) on the PATH, or install uv, micromamba, mamba or conda so that make can download it," \
	"or give its path: make PYTHON=PATH" >&2; exit 1
endef

.PHONY: run test lint bench

run: .venv/installed
	@exec $(BIN)/matrix serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --maxprocesses 4 $(ARGS)

# mypy imports the site's settings, which would create the real data directory.
lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	MATRIX_HOME=.venv/lint-home $(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m django makemigrations --check --dry-run --settings tests.settings

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml constraints.txt .python-version
	@test -x $(BIN)/pip$(VERSION) || { python=$$($(FIND_PYTHON)) && "$$python" -m venv --clear .venv; }
	@echo "Installing the Python packages into .venv..."
	@$(INSTALL) --editable '$(PROJECT)'
	@touch $@

.venv/installed-dev: .venv/installed
	@echo "Installing the development tools..."
	@$(INSTALL) --editable '.[dev]'
	@touch $@
