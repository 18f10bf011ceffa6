PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
OPENCODE := opencode-ai@1.19.5
GEMINI := @google/gemini-cli@0.72.0
# Named after the pins, so that changing one installs again.
AGENTS := .agents/$(OPENCODE)+$(notdir $(GEMINI))
# The commit of the release that today's code must work with. See docs/releases.md.
RELEASE := 210b130
RELEASED := .releases/$(RELEASE)
# Real agents run with no network but loopback.
OFFLINE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

.PHONY: demo test lint test-external test-install test-release chaos bench

demo: .venv/installed
	$(BIN)/topicbus demo $(ARGS)

# Most tests wait for processes, so there are more workers than cores. They share compiled modules.
test: .venv/dev-installed
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --quiet --numprocesses 8 $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-external: .venv/dev-installed $(AGENTS)
	$(OFFLINE) $(BIN)/pytest --quiet -m external $(ARGS)

test-install: .venv/dev-installed
	PYTHON=$(abspath $(BIN))/python tests/install.sh

test-release: .venv/dev-installed $(RELEASED)/installed
	$(BIN)/pytest --quiet --numprocesses 2 tests/release/mixed --release=$(RELEASED) $(ARGS)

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

.releases/%/installed:
	@git cat-file -e '$*^{commit}' 2>/dev/null || { echo "Commit $* is not in this checkout's git history. \
	In a shallow clone, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $(@D)
	mkdir -p $(@D)/source
	git archive --output $(@D)/source.tar $*
	tar -xf $(@D)/source.tar -C $(@D)/source
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --constraint $(@D)/source/constraints.txt $(@D)/source
	rm -r $(@D)/source $(@D)/source.tar
	touch $@
