import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from csilink.channel.cell import Cell
from csilink.channel.impairments import DEFAULT_CONDITIONS
from csilink.codecs import load
from csilink.import_graph import collect_sources
from csilink.lab.simulation import journal
from csilink.lab.simulation.journal import Journal, compute_simulator_digest
from csilink.lab.simulation.outcome import Outcome
from csilink.lab.simulation.setup import Setup

OUTCOME = Outcome(throughput=[1e6], report_bits=14, unusable=0, blocks=10, failed=1, layers=1)
BASE_CLASS = """
class Base:
    bits, uses_uplink = 6, False
    def __init__(self, cell): pass
    def decode(self, payload, h_ul): pass
"""
SUBCLASS = """
from journal_base import Base
class Mine(Base):
    def encode(self, h_dl): return {}
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "cell.drops.jsonl"


def test_outcome_is_reused_only_with_the_same_digest(file):
    codec = load("type1")
    Journal(file, {}, "first").add_outcome(0, codec, OUTCOME)
    same, other = Journal(file, {}, "first"), Journal(file, {}, "second")
    assert (same.get_outcome(0, codec), same.is_outdated(0, codec)) == (OUTCOME, False)
    assert (other.get_outcome(0, codec), other.is_outdated(0, codec)) == (None, True)
    assert not other.is_outdated(1, codec)


def test_outcome_is_not_reused_after_an_edit_to_a_class_that_inherits_decode(file, tmp_path):
    def load_subclass(expression):
        (tmp_path / "mine.py").write_text(SUBCLASS.format(expression))
        return load(f"{tmp_path / 'mine.py'}:Mine")

    (tmp_path / "journal_base.py").write_text(BASE_CLASS)
    Journal(file, {}, "").add_outcome(0, load_subclass("h_dl.argmin()"), OUTCOME)
    assert Journal(file, {}, "").get_outcome(0, load_subclass("h_dl.argmin()")) == OUTCOME
    assert Journal(file, {}, "").get_outcome(0, load_subclass("h_dl.argmax()")) is None


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("type1", Cell(), OUTCOME),
        ("fetype2-p8-pc3", Cell(), None),
        ("type1", Cell(port_phase_deg=tuple(range(32))), None),
    ],
)
def test_outcome_without_a_digest_is_reused_unless_its_release_was_wrong(
    file, name, cell, expected
):
    codec = load(name, cell)
    Journal(file, {}, "").add_outcome(0, codec, OUTCOME)
    header, record = map(json.loads, file.read_text().splitlines())
    del record["simulator_digest"]
    file.write_text(f"{json.dumps(header)}\n{json.dumps(record)}")
    assert Journal(file, {}, "current").get_outcome(0, codec) == expected


def test_digest_covers_settings_beyond_their_printed_precision():
    setup = Setup(conditions=replace(DEFAULT_CONDITIONS, uplink_snr_db=20.000001))
    assert str(setup.conditions) == str(Setup().conditions)
    assert compute_simulator_digest(setup) != compute_simulator_digest(Setup())


def test_digest_covers_library_versions(monkeypatch):
    before = compute_simulator_digest(Setup())
    monkeypatch.setattr(journal, "distributions", lambda name: [SimpleNamespace(version="0")])
    assert compute_simulator_digest(Setup()) != before


@pytest.mark.parametrize(
    "edited_file",
    ["simulation/scheduler.py", "datasets/tr38901.py", "channel/synthesis.py", "nr/etype2.py"],
)
def test_digest_covers_the_source_that_a_drop_runs(monkeypatch, edited_file):
    def collect_edited_sources(module_name):
        return [
            replace(source, digest=b"edited") if source.path.match(edited_file) else source
            for source in collect_sources(module_name)
        ]

    before = compute_simulator_digest(Setup())
    monkeypatch.setattr(journal, "collect_sources", collect_edited_sources)
    assert compute_simulator_digest(Setup()) != before
