"""The detection rates of docs/check.md."""

import sys

import pytest

from support import ROOT, parse_table_row, run_process


@pytest.mark.soak
def test_diagnose_rejects_no_valid_set_and_passes_under_one_percent_of_errors():
    pytest.importorskip("sionna")
    table = run_process(sys.executable, ROOT / "tools/measure_check.py", "rates").stdout
    assert parse_table_row(table, "Valid")[:3] == ["216", "0", "0"]
    counts = [line.split()[-8:-2] for line in table.splitlines()[3:]]
    set_count, passed_count = (sum(int(cells[column]) for cells in counts) for column in (0, -1))
    assert set_count > 1000
    assert passed_count < 0.01 * set_count
