PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
AGENT_PINS := \
	@agentclientprotocol/claude-agent-acp@0.101.0 \
	@agentclientprotocol/codex-acp@2.13.0 \
	@google/gemini-cli@0.72.0 \
	opencode-ai@1.19.5 \
	pi-acp@0.0.34 @earendil-works/pi-coding-agent@1.10.0
# The agents need Node 22.19 or later. This one is fetched where the machine's is older.
NODE_PIN := 24.16.0
NODE_IS_NEW := node -e 'const [a, b] = process.versions.node.split("."); process.exit(+(a * 1000 + +b < 22019))'
# Named after the pins, so that changing one installs again.
AGENTS := .agents/installed-$(firstword $(shell echo $(AGENT_PINS) $(NODE_PIN) | cksum))
# The commit of the release that today's code must work with. See docs/reference/releases.md.
RELEASE := 210b130
RELEASED := .releases/$(RELEASE)
# The voice extra has an environment of its own, so that `make test` runs without it.
VOICE := .voice/bin
PRINT_PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))
# Real agents run with no network but loopback.
OFFLINE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh
# These system tests go through most of the store's SQL. The rest would add more time than proof.
SYSTEM_ON_POSTGRES := approvals attachments digest group_upgrade handoff history queue_changes routing schedules \
	settle_snooze_archive spending status steering trace unrouted_messages wrong_clock
ON_POSTGRES := tests/postgres tests/leader tests/release/test_store_copy.py $(SYSTEM_ON_POSTGRES:%=tests/system/test_%.py)

# Tests start thousands of processes, which must not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-external test-install test-postgres test-release test-voice prepare chaos power bench

demo: .venv/installed
	$(BIN)/topicbus demo $(ARGS)

# Most tests wait for processes, so there are more workers than cores.
test: .venv/dev-installed
	$(BIN)/pytest --quiet --numprocesses 8 $(ARGS)

test-postgres: .venv/dev-installed
	$(BIN)/pytest --quiet --numprocesses 6 --store=postgres $(ON_POSTGRES) $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-external: .venv/dev-installed $(AGENTS)
	$(OFFLINE) $(BIN)/pytest --quiet --numprocesses 3 -m external $(ARGS)

test-install: .venv/dev-installed
	PYTHON=$(abspath $(BIN))/python tests/install.sh

test-release: .venv/dev-installed $(RELEASED)/installed
	$(BIN)/pytest --quiet --numprocesses 2 tests/release/mixed --release=$(RELEASED) $(ARGS)

test-voice: .voice/installed .voice/model/model.bin
	$(OFFLINE) \
		$(VOICE)/python -m pytest --quiet --numprocesses 2 tests/voice/test_*.py $(ARGS)

# All that the test targets install. With --jobs, the parts are installed at once.
prepare: .venv/tests-compiled $(AGENTS) $(RELEASED)/installed .voice/installed .voice/model/model.bin

chaos: .venv/dev-installed
	$(BIN)/python -m tests.chaos $(ARGS)

power: .venv/dev-installed
	$(BIN)/python -m tests.power $(ARGS)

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

# Or each worker of the first run would compile them all. That run reports any test that cannot be imported.
.venv/tests-compiled: .venv/dev-installed
	-$(BIN)/pytest --collect-only >/dev/null
	touch $@

# It also sees the packages of .venv, so only the extra is installed.
.voice/installed: .venv/dev-installed
	$(BIN)/python -m venv --without-pip .voice
	$(BIN)/python -c '$(PRINT_PACKAGES)' > "$$($(VOICE)/python -c '$(PRINT_PACKAGES)')/dev.pth"
	$(VOICE)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--no-compile --editable '.[voice]' safetensors
	touch $@

.voice/model/model.bin: tests/voice/convert.py | .voice/installed
	$(VOICE)/python tests/voice/convert.py openai/whisper-tiny $(@D)

$(AGENTS):
	rm -rf .agents/installed-* .agents/node
	@if command -v npm >/dev/null && $(NODE_IS_NEW) 2>/dev/null; then :; \
	elif command -v micromamba >/dev/null; then \
		echo "Installing Node $(NODE_PIN) from conda-forge into .agents/node"; \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.agents/node" -c conda-forge nodejs=$(NODE_PIN); \
	else \
		echo "The real agents need Node 22.19 or later, with npm. Install that, or install micromamba, \
	which this then uses to fetch Node." >&2; exit 1; \
	fi
	PATH="$(CURDIR)/.agents/node/bin:$$PATH" \
		npm install --prefix .agents --ignore-scripts --no-audit --no-fund --no-package-lock $(AGENT_PINS)
	touch $@

.releases/%/installed:
	@git cat-file -e '$*^{commit}' 2>/dev/null || { echo "Commit $* is not in this checkout's git history. \
	In a shallow clone, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $(@D)
	mkdir -p $(@D)/source
	git archive --output $(@D)/source.tar $*
	tar -xf $(@D)/source.tar -C $(@D)/source
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile \
		--constraint $(@D)/source/constraints.txt $(@D)/source
	rm -r $(@D)/source $(@D)/source.tar
	touch $@
