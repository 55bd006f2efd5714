PYTHON ?= python3
VENV ?= .venv
# Installed first, so that nothing else chooses a build. For another: make TORCH="torch --index-url ..." demo
TORCH ?= torch==2.13.0
EXTRAS ?= dev,docs,aihwkit,dask
# For the tests alone, and without their requirements, which bring torchvision and a CUDA torch.
PEERS := bayesian-torch==0.5.0 ivon-opt==0.1.3 pyro-ppl==1.9.2 pyro-api opt-einsum laplace-torch==0.5.1 \
	curvlinops-for-pytorch==3.0.1 einconv einops linear-operator torchmetrics lightning-utilities
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

.PHONY: install demo docs test test-slow test-data

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml Makefile
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	$(BIN)/python -m pip install --quiet --no-deps --only-binary :all: "aihwkit>=1.1,<1.3" \
		|| echo "aihwkit has no wheel for this Python and processor, so the tests against it will be skipped."
	$(BIN)/python -m pip install --quiet --no-deps $(PEERS)
	touch $@

demo: install
	$(BIN)/analogbnn deploy --device mtj --model digits --out results/demo

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) --dist loadfile

test-slow: install
	$(PYTEST) -m slow

# Needs the data sets, in $ANALOGBNN_DATA.
test-data: install
	$(PYTEST) -m real_data
