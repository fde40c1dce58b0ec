name: compose

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  stack:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install --editable . pytest docker httpx hypothesis
      - name: Build the images and drive the stack
        run: pytest tests/deployment/test_engine.py
        env:
          REQUIRE_DOCKER: "1"
