PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo quick test lowest bench gpu reference

demo: $(INSTALLED)
	$(BIN)/ablate run demo

quick: CHOSEN := -m "not slow"
quick test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 $(CHOSEN)

# The tests, with each dependency at the lowest version that pyproject.toml allows. torch keeps its pin.
# Box2D comes as a wheel, since an old Gymnasium's extra would compile it.
lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -n '/"torch/d; s/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > .venv-lowest/constraints.txt
	grep '^torch==' constraints.txt >> .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[test]' box2d
	.venv-lowest/bin/pytest -n auto --maxprocesses 4 $(CHOSEN)

# Every row, or some: `make bench ROWS="memory small-cnn"`. `ROWS=quick` is the two against Rejax, in five minutes.
bench: $(INSTALLED) .venv-rejax/.installed
	$(BIN)/python -m benchmarks.speed $(ROWS)

reference: $(INSTALLED)
	$(BIN)/python docs/generate.py

gpu: $(INSTALLED)
	$(BIN)/pytest -m cuda -n auto --maxprocesses 4
	$(BIN)/python -m benchmarks.gpu

.venv-rejax/.installed: benchmarks/rejax-requirements.txt
	$(PYTHON) -m venv .venv-rejax
	.venv-rejax/bin/python -m pip install --quiet --requirement $<
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

include results/published.mk
