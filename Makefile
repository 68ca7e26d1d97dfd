PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALLED := .venv/.installed

get_version = $(shell $(1) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)

.PHONY: run test lint docs constraints venv

run: $(INSTALLED)
	$(BIN)/testbed run scenarios/label_flip.yaml

# In name order: by default the few, slow Flower tests would start last and run alone.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -c 'from testbed.report.catalogue import markdown; print(markdown(), end="")' > docs/catalogue.md

# Flower depends on uv, so the environment has it.
constraints: $(INSTALLED)
	$(BIN)/uv pip compile pyproject.toml --extra dev --upgrade --quiet --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

ifneq ($(call get_version,$(BIN)/python),$(PYTHON_VERSION))
$(INSTALLED): venv
endif

venv:
	@test '$(call get_version,$(PYTHON))' = $(PYTHON_VERSION) || { \
		echo 'Python $(PYTHON_VERSION) is required, and `$(PYTHON)` is missing or has another version.'; \
		echo 'Install it, for example with `uv python install $(PYTHON_VERSION)` or `pyenv install $(PYTHON_VERSION)`,'; \
		echo 'or pass its path: make PYTHON=/path/to/python$(PYTHON_VERSION)'; exit 1; } >&2
	$(PYTHON) -m venv --clear .venv
