name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu

jobs:
  test:
    name: ${{ matrix.os }}, ${{ matrix.dependencies }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        dependencies: [oldest, newest]
        include:
          - { dependencies: oldest, python: "3.11", resolution: lowest-direct }
          - { dependencies: newest, python: "3.14", resolution: highest }
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - run: uv pip install --resolution ${{ matrix.resolution }} -e ".[dev]"
      # There, the wheels of faiss and torch each bring OpenMP, and can crash in one process.
      - if: runner.os == 'macOS'
        run: uv pip uninstall faiss-cpu
      # The tests of torch.compile need a C++ compiler on the path.
      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
      - run: pytest -ra

  lint-and-site:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.11"
          activate-environment: true
      - run: uv pip install -e ".[dev,docs]"
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: sphinx-build -EW -c docs . build/site
