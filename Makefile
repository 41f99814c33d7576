PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := .tools
WORKFLOWS := $(wildcard .github/workflows/*.yml) $(filter-out %/gitlab-ci.yml,$(wildcard examples/ci/*.yml))
# actionlint comes from conda-forge. Without micromamba an installed one is used, and only outside CI may there be none.
ACTIONLINT := $(if $(shell command -v micromamba),$(TOOLS)/actionlint/bin/actionlint,$(shell command -v actionlint))
NO_ACTIONLINT := @echo "actionlint was not run: install it, or micromamba"; test -z "$(CI)"
# So do podman and the docker client. Without them their tests are skipped, except in CI.
CONTAINER_TOOLS := $(if $(and $(shell command -v micromamba),$(filter Linux,$(shell uname))),$(TOOLS)/containers/.installed)
# The oldest and newest package managers that mcplock supports.
MANAGERS := $(TOOLS)/npm-versions/.installed $(TOOLS)/python-versions/.installed
# Else each worker of pytest compiles the tests and its plugins anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-slow tools test-browser test-releases test-clients test-windows conformance lint bench fuzz picture station-picture test-servers clean

demo: $(VENV)/.installed
	$(BIN)/mcplock demo

quick: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -q -m quick --hypothesis-profile=quick tests/unit tests/e2e $(PYTEST_ARGS)

test: $(VENV)/.installed-dev test-servers
	$(BIN)/pytest -n 3 --dist worksteal -m "not registry" tests/unit tests/e2e $(PYTEST_ARGS)
	@echo "Left to .ci/run: make test-slow test-releases test-browser test-clients conformance test-windows lint"

# Size limits, injected faults and third-party servers.
test-slow: $(VENV)/.installed-dev test-servers
	$(BIN)/pytest -n 3 --dist worksteal -m "not registry" tests/slow $(PYTEST_ARGS)

# Locked releases, with real package managers and container engines.
test-releases: $(VENV)/.installed-dev test-servers $(TOOLS)/launchers/.installed $(MANAGERS) $(CONTAINER_TOOLS)
	$(BIN)/pytest -n 2 --dist worksteal -m registry tests/slow tests/e2e $(PYTEST_ARGS)

# The station, in the Chromium or Chrome that is installed. Without one it fails.
test-browser: $(VENV)/.installed-dev
	$(BIN)/pytest tests/browser $(PYTEST_ARGS)

# Real clients and a mock model, in a network namespace that has loopback only.
test-clients: $(VENV)/.installed-dev test-servers $(TOOLS)/clients/.installed
	TEST_CLIENTS=1 $(BIN)/python tests/clients/offline.py $(BIN)/pytest -n 2 --dist worksteal tests/clients $(PYTEST_ARGS)

# The protocol's client scenarios, directly and through the guard, in such a namespace too.
conformance: $(VENV)/.installed-dev $(TOOLS)/conformance/.installed
	$(BIN)/python tests/clients/offline.py $(BIN)/python tests/conformance/run.py $(SCENARIOS)

# The tests that tests/windows/core.txt lists, on a Windows Python under Wine.
test-windows: $(TOOLS)/windows/.installed
	bash tests/windows/wine.sh $(TOOLS)/windows python -m pytest -n 2 --dist worksteal -q --hypothesis-profile=quick \
		@tests/windows/core.txt $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev $(ACTIONLINT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports
	$(BIN)/zizmor --offline --quiet action.yml $(WORKFLOWS)
	$(if $(ACTIONLINT),$(ACTIONLINT) $(WORKFLOWS),$(NO_ACTIONLINT))

# Where the system allows it, in a network namespace that has loopback only.
bench: $(VENV)/.installed-dev $(TOOLS)/node/.installed $(TOOLS)/peers/.installed $(TOOLS)/releases/.installed
	$(shell unshare --map-root-user --net true 2>/dev/null && echo $(BIN)/python tests/clients/offline.py) \
		$(BIN)/python benchmarks/run.py $(BENCH)

fuzz: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet atheris
	for target in $(or $(FUZZ),jsonc toml yaml front_matter dotenv framing lock strace launchers export code \
		signatures signers npm_lock requirements requests payloads deny signed_lock grants receipts schemas \
		sources skill_files statements public_keys hosts gateway); do \
		$(BIN)/python tests/fuzz.py $$target -max_total_time=$(or $(SECONDS_EACH),60) || exit; done

picture: $(VENV)/.installed
	$(BIN)/python scripts/picture.py

station-picture: $(VENV)/.installed-dev
	$(BIN)/python scripts/station_picture.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Servers and clients that we did not write, at fixed versions. Without npm, the tests that need it are skipped.
test-servers: $(TOOLS)/sdk1/.installed $(if $(shell command -v npm),$(TOOLS)/node/.installed)

# What the other suites install, so that CI can fetch it while the first tests run.
tools: $(CONTAINER_TOOLS) $(MANAGERS) $(addprefix $(TOOLS)/,$(addsuffix /.installed,launchers clients conformance windows)) $(ACTIONLINT)

$(TOOLS)/sdk1/.installed: tests/third_party/sdk1.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

$(TOOLS)/actionlint/bin/actionlint:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(TOOLS)/actionlint" --override-channels --channel conda-forge \
		actionlint=1.7.12

$(TOOLS)/containers/.installed:
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --override-channels --channel conda-forge \
		podman=5.8.2 docker-cli=29.5.2 docker-buildx=0.34.1
	touch $@

$(TOOLS)/peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

$(TOOLS)/releases/.installed: benchmarks/releases.py | $(VENV)/.installed-dev
	$(BIN)/python $<
	touch $@

$(TOOLS)/node/.installed: tests/third_party/package.json
$(TOOLS)/launchers/.installed: tests/third_party/launchers/package.json
$(TOOLS)/node/.installed $(TOOLS)/launchers/.installed:
	mkdir -p $(@D)
	cp $^ $(@D)/
	cd $(@D) && npm install --no-audit --no-fund --no-package-lock --ignore-scripts --no-update-notifier --loglevel=error
	touch $@

$(TOOLS)/%-versions/.installed: tests/third_party/%_versions.sh | $(VENV)/.installed-dev
	rm -rf $(@D)
	mkdir -p $(@D)
	PYTHON=$(PYTHON) sh $< $(@D)
	touch $@

$(TOOLS)/clients/.installed: tests/clients/package.json tests/clients/install.sh
	sh tests/clients/install.sh $(@D)
	touch $@

$(TOOLS)/conformance/.installed: tests/conformance/package.json tests/clients/install.sh
	sh tests/clients/install.sh $(@D) $<
	touch $@

$(TOOLS)/windows/.installed: pyproject.toml tests/windows/wine.sh tests/windows/requirements.py | $(VENV)/.installed
	bash tests/windows/wine.sh $(@D) install $(BIN)/python
	touch $@

clean:
	rm -rf $(VENV) $(TOOLS)
