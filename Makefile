# Needs only Python 3.11 or newer, and make. Everything is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
DEMO := build/demo

.PHONY: demo test lint fuzz clean

demo: $(VENV)/.installed
	mkdir -p $(DEMO)
	$(BIN)/widemargin train examples/penguins.csv --target species --probability \
		-o $(DEMO)/penguins.wm --report $(DEMO)/penguins.html
	$(BIN)/widemargin predict $(DEMO)/penguins.wm examples/penguins.csv --keep species --proba \
		-o $(DEMO)/predictions.csv
	head -n 4 $(DEMO)/predictions.csv

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.installed-dev
	for target in svmlight model libsvm; do $(BIN)/python -m tests.fuzz $$target || exit; done

clean:
	rm -rf .venv build dist

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "widemargin needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.installed: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[plot]'
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[dev]'
	@touch $(VENV)/.installed $@
