PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
DATA ?= ../shared/data
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test lint test-wheel bench accuracy weights

# Creates the environment $(1) with the required Python. If that is not installed, uv downloads
# it; if uv is not installed either, any python3 installs uv first. `cd /` keeps pyenv from
# applying .python-version to that python3.
define create_environment
	@$(PYTHON) -m venv --clear $(1) >/dev/null 2>&1 || ( \
		PATH="$$PATH:$(CURDIR)/.venv-uv/bin"; \
		command -v uv || (cd / && python3 -m venv "$(CURDIR)/.venv-uv" \
			&& "$(CURDIR)/.venv-uv/bin/pip" install -q uv); \
		rm -rf $(1) && uv venv -q --seed --python $(PYTHON_VERSION) $(1) \
	) >/dev/null 2>&1 || { \
		echo "Install Python $(PYTHON_VERSION) with its venv module, as python$(PYTHON_VERSION) on PATH: none was found, and uv could not download one." >&2; \
		exit 1; }
endef

# Runs the demo with the programs in $(1), in the directory $(2).
define run_demo
	@mkdir -p $(2)
	@cd $(2) && (test -f images/labels.csv || "$(1)/agecli" sample) && "$(1)/agecli" run --folds 5
	@cd $(2) && "$(1)/python" -c "import skimage.data as d, PIL.Image as i; i.fromarray(d.astronaut()).save('astronaut.jpg')"
	@echo; echo "A real photo, with the bundled model:"
	@cd $(2) && "$(1)/agecli" predict astronaut.jpg --model bundled --annotate annotated
endef

demo: .venv/installed
	$(call run_demo,$(BIN),demo)
	@echo; echo "Try next, with this photo or one of your own:"
	@echo "  .venv/bin/agecli predict demo/astronaut.jpg --over 18 --annotate demo/annotated"

test: .venv/dev-installed
	.venv/bin/pytest

lint: .venv/dev-installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Builds the wheel, installs it outside the checkout, and runs the demo from it.
test-wheel: WHEEL_DIRECTORY := $(shell mktemp -u -d)
test-wheel:
	$(call create_environment,$(WHEEL_DIRECTORY))
	rm -rf dist && $(WHEEL_DIRECTORY)/bin/pip wheel -q --no-deps -w dist .
	$(WHEEL_DIRECTORY)/bin/pip install -q dist/agecli-*.whl
	! $(WHEEL_DIRECTORY)/bin/python -m zipfile -l dist/agecli-*.whl | grep agecli/training/
	$(call run_demo,$(WHEEL_DIRECTORY)/bin,$(WHEEL_DIRECTORY)/demo)
	rm -rf $(WHEEL_DIRECTORY)

bench: .venv/dev-installed .venv-peers/installed
	DATA=$(DATA) PYTHONPATH=tests .venv/bin/python tests/benchmarks/speed.py $(ROWS)

accuracy: .venv/dev-installed .venv-peers/installed
	DATA=$(DATA) .venv/bin/python tests/benchmarks/accuracy.py $(ROWS)

weights: .venv-train/installed
	.venv-train/bin/python -m agecli.training $(DATA) $(PARTS)

.venv/installed: pyproject.toml .python-version
	@echo "Installing into .venv"
	$(call create_environment,.venv)
	@.venv/bin/pip install -q -e . && touch $@

.venv/dev-installed: .venv/installed
	.venv/bin/pip install -q -e '.[dev]' && touch $@

.venv-train/installed: pyproject.toml .python-version
	$(call create_environment,.venv-train)
	.venv-train/bin/pip install -q -e '.[train]' && touch $@

.venv-peers/installed: tests/benchmarks/peers.txt .python-version
	$(call create_environment,.venv-peers)
	.venv-peers/bin/pip install -q -r $< && touch $@
