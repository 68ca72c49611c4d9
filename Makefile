# Needs only Python 3.11 or newer, and make. Everything is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS ?= constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PINS:%=-c %)
DEMO := build/demo

.PHONY: demo test test-oldest test-newest lint docs wheel fuzz clean

demo: $(VENV)/.installed
	mkdir -p $(DEMO)
	$(BIN)/widemargin train examples/penguins.csv --target species --probability \
		-o $(DEMO)/penguins.wm --report $(DEMO)/penguins.html
	$(BIN)/widemargin predict $(DEMO)/penguins.wm examples/penguins.csv --keep species --proba \
		-o $(DEMO)/predictions.csv
	head -n 4 $(DEMO)/predictions.csv

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

# The two ends of the versions that pyproject.toml allows, each in an environment of its own.
test-oldest: PYTHON = python3.11
test-oldest:
	$(MAKE) test PYTHON="$(PYTHON)" VENV=build/oldest PINS=constraints-oldest.txt

test-newest:
	rm -rf build/newest
	$(MAKE) test PYTHON="$(PYTHON)" VENV=build/newest PINS=

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Sphinx reads a copy of the pages, among which docs/site/conf.py writes the API reference.
docs: $(VENV)/.installed-docs
	rm -rf build/pages build/site
	mkdir -p build/pages
	cp -R README.md CHANGELOG.md LICENSE docs examples build/pages
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs/site \
		--doctree-dir build/pages/.doctrees build/pages build/site
	cp build/site/README.html build/site/index.html

wheel: $(VENV)/.installed
	$(BIN)/python -m tools.wheel

fuzz: $(VENV)/.installed-dev
	for target in svmlight model libsvm; do $(BIN)/python -m tests.fuzz $$target || exit; done

# tools/elsewhere.sh says which programs each of these needs.
.PHONY: smoke-aarch64 smoke-windows smoke-no-avx2
smoke-aarch64 smoke-windows smoke-no-avx2: smoke-%:
	PYTHON="$(PYTHON)" tools/elsewhere.sh $*

clean:
	rm -rf .venv build dist

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "widemargin needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.installed: $(VENV)/.created pyproject.toml $(PINS)
	$(INSTALL) -e '.[plot]'
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.created pyproject.toml $(PINS)
	$(INSTALL) -e '.[dev]'
	@touch $(VENV)/.installed $@

$(VENV)/.installed-docs: $(VENV)/.created pyproject.toml $(PINS)
	$(INSTALL) -e '.[docs]'
	@touch $(VENV)/.installed $@
