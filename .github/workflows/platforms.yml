name: platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  commands:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m pip install .
      - run: python -m csilink.cli demo --samples 200
      - run: python -m pip install ".[matlab]" pytest hdf5storage hypothesis
      - name: Files, layouts and send, through both services
        run: python -m pytest tests/files tests/channel/test_cell.py tests/channel/test_layout.py tests/channel/test_subbands.py tests/cli/test_send.py
