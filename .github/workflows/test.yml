name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install ngspice, which the wire model is checked against
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends ngspice
      - run: make test

  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install torch==2.13.0 ".[dev]"
      - name: Run the README's first command outside the checkout
        run: analogbnn deploy --device mtj --model digits
        working-directory: ${{ runner.temp }}
      - name: Test the kernels, the readers and the reports
        run: python -m pytest --numprocesses 2 tests/crossbar tests/devices tests/analogbnn/test_first_screen.py
