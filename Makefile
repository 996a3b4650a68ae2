PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

BENCHMARKS := build cubes stream train busy_cores predict rates province areas fields parcels \
	explore supervision

.PHONY: install demo test lint acceptance bench gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/cube demo

test: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# The long checks in full. The reports' check needs Chromium and a Chinese font.
acceptance: install
	$(PYTEST) -m acceptance --timeout 3600

# Each benchmark prints its figures beside their targets. Run them on an idle machine.
bench: install
	@status=0; for name in $(BENCHMARKS); do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

# Every check and benchmark of the GPU. Where only torch is installed: python benchmarks/gpu.py
gpu: install
	$(BIN)/python benchmarks/gpu.py
