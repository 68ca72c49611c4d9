# Needs only Python 3.11 or newer, and make. Everything is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
DEMO := build/demo

.PHONY: demo test lint clean

demo: $(VENV)/.installed
	$(BIN)/python examples/digits.py $(DEMO)
	$(BIN)/widemargin train $(DEMO)/digits.train --scale minmax -C 10 -o $(DEMO)/digits.wm
	$(BIN)/widemargin evaluate $(DEMO)/digits.wm $(DEMO)/digits.test
	$(BIN)/widemargin predict $(DEMO)/digits.wm $(DEMO)/digits.test -o $(DEMO)/predictions.csv

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "widemargin needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.installed: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[dev]'
	@touch $(VENV)/.installed $@
