PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

BENCHMARKS := cubes areas fields predict province build scaling stream train busy_cores parcels \
	explore rates
ACCURACY := accuracy parcels_arkansas supervision
each_of = status=0; for name in $(1); do echo "== $$name.py"; \
	$(BIN)/python -u benchmarks/$$name.py || status=1; done; exit $$status

.PHONY: install demo test test-slow lint acceptance bench accuracy gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/cube demo

test: install
	$(PYTEST) -m 'not slow and not acceptance'

# The demo, the notebooks, and the tests that kill processes or fill a disk.
test-slow: install
	$(PYTEST) -m 'slow and not acceptance'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# The long checks in full. docs/contributing.md lists the programs that they need.
acceptance: install
	$(PYTEST) -m acceptance --timeout 3600

# Each benchmark prints its figures beside their targets. Run them on an idle machine.
bench: install
	@$(call each_of,$(BENCHMARKS))

# The models' scores, mostly on the real data in CUBE_REAL_DATA.
accuracy: install
	@$(call each_of,$(ACCURACY))

# Every check and benchmark of the GPU. Where only torch is installed: python benchmarks/gpu.py
gpu: install
	$(BIN)/python benchmarks/gpu.py
