"""`csilink pmi`."""

import json
import re
import shlex

import numpy as np
import pytest
from scipy.io import loadmat

from csilink.codecs.pipeline.pmi import Pmi, build_precoding_matrix
from pmi_examples import EXAMPLE_CQI, EXAMPLES
from support import ROOT, invoke_cli

TYPE1 = "pmi", "--codec=type1", "--cell=panel8x2"


def invoke_example(example, *arguments):
    cell = json.dumps(example.cell.to_dict())
    options = f"--codec={example.name}", f"--cell={cell}", f"--rank={example.rank}"
    return invoke_cli("pmi", *options, *arguments)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_each_form_of_a_report_gives_the_same_line(example):
    indices = json.dumps(example.pmi.to_dict())
    line = invoke_example(example, "--indices", indices, "--cqi", EXAMPLE_CQI)
    report = json.loads(line)
    assert Pmi(**{key: report[key] for key in example.pmi.to_dict()}) == example.pmi
    part2 = " ".join(example.groups)
    assert report["part2"] == part2.replace(" ", "")
    assert invoke_example(example, "--part1", example.part1, "--part2", part2) == line
    assert invoke_example(example, "--payload", report["payload"], "--cqi", EXAMPLE_CQI) == line


@pytest.mark.parametrize("template", ["{0}{0}", "[{0}, {0}]"], ids=["lines", "list"])
def test_output_is_valid_input_and_out_saves_the_matrices(template, tmp_path):
    example = EXAMPLES["etype2-rank2"]
    line = invoke_example(example, "--indices", json.dumps(example.pmi.to_dict()), "--cqi=3")
    (tmp_path / "log.json").write_text(template.format(line))
    assert invoke_example(example, tmp_path / "log.json", "--out", tmp_path / "w.mat") == 2 * line
    expected = build_precoding_matrix(example.codec, [example.pmi] * 2)
    np.testing.assert_array_equal(loadmat(tmp_path / "w.mat")["w"], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"payload": "0000"} {"i1_1": 32}', "report 2: i1_1 must be an integer from 0 to 31"),
        ('{"i11": 1}', "a key must be one of rank, i1_1"),
        ('{"rank": 1}', "a report must have indices, a payload, or part1 and part2"),
        ('{"rank": 2, "payload": "0000"}', "rank must be 1 as in the payload, got 2"),
        ('{"payload": "xy"}', "payload must be hexadecimal bytes, got 'xy'"),
        ('{"payload": "00"}', "a payload must hold its whole report, 10 bits, got 1 bytes"),
        ('{"payload": "0000", "cqi": 16}', "cqi must be integers from 0 to 15, got 16"),
        ('{"part1": "0001"}', "part2 must be a string of 0 and 1, got None"),
        ('{"part1": "0001", "part2": "01"}', "part2 must have 10 bits"),
        ('{"part1": "0001", "part2": "0000000000", "cqi": 2}', "cqi must be 1 as in part1, got 2"),
        (
            '{"part1": "0001", "part2": "00000 101 00", "i1_1": 0, "i1_2": 4, "i2": 0}',
            "i1_2 must be 5 as in the UCI, got 4 in the indices",
        ),
        ("[1]", "FILE must hold one or more JSON objects"),
        ("", "FILE must hold one or more JSON objects"),
        ("{i2: 1}", "FILE must be JSON"),
    ],
)
def test_invalid_report_fails_with_its_cause_and_saves_nothing(text, message, tmp_path):
    (tmp_path / "log.json").write_text(text)
    arguments = tmp_path / "log.json", "--out", tmp_path / "w.npy"
    assert message in invoke_cli(*TYPE1, *arguments, expect_success=False)
    assert not (tmp_path / "w.npy").exists()


def test_command_without_a_report_lists_the_forms():
    assert "give FILE, --indices" in invoke_cli(*TYPE1, expect_success=False)


def test_codec_outside_the_standard_is_rejected():
    arguments = "pmi", "--codec=pursuit-48", "--part1=0000", "--part2=0"
    assert "must be a 3GPP codebook" in invoke_cli(*arguments, expect_success=False)


def test_manual_page_commands_print_what_it_shows_and_its_python_runs():
    page = (ROOT / "docs/pmi-uci.md").read_text("utf-8")
    sessions = re.findall(r"^\$ csilink (.*)\n(.*\n)", page, re.MULTILINE)
    assert sessions
    for command, expected in sessions:
        assert invoke_cli(*shlex.split(command)) == expected
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
