PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
OPENCODE := opencode-ai@1.19.5
GEMINI := @google/gemini-cli@0.72.0
# Named after the pins, so that changing one installs again.
AGENTS := .agents/$(OPENCODE)+$(notdir $(GEMINI))
# Real agents run with no network but loopback.
OFFLINE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

.PHONY: demo test lint test-external test-install chaos bench

demo: .venv/installed
	$(BIN)/topicbus demo $(ARGS)

test: .venv/dev-installed
	$(BIN)/pytest --quiet --numprocesses 5 $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-external: .venv/dev-installed $(AGENTS)
	$(OFFLINE) $(BIN)/pytest --quiet -m external $(ARGS)

test-install: .venv/dev-installed
	PYTHON=$(abspath $(BIN))/python tests/install.sh

chaos: .venv/dev-installed
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/dev-installed
	$(if $(findstring --plot,$(ARGS)),$(PIP) --editable '.[plot]')
	$(BIN)/python -m bench $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@

$(AGENTS):
	npm install --prefix .agents --ignore-scripts --no-audit --no-fund --no-package-lock $(OPENCODE) $(GEMINI)
	touch $@
