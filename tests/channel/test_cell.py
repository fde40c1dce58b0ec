import pickle

import numpy as np
import pytest

from csilink.channel.cell import Cell, as_cell, band, read_cell, save_cell
from csilink.channel.dataset import Dataset
from csilink.channel.layout import as_channel
from csilink.channel.recording import open_channels
from csilink.codecs import load
from csilink.v1.convert import deserialize_cell, serialize_cell

PRB_52 = {"prbs": 52, "subband_prbs": 4, "subcarrier_hz": 15000}


def test_as_cell_inverts_str():
    for cell in (Cell(), as_cell("panel8x2"), Cell(columns=16, carrier_ratio=1)):
        assert as_cell(str(cell)) == cell


def test_to_dict_is_identical_for_equal_cells():
    equal_cell = Cell(columns=32.0, downlink_hz=2_600_000_000, carrier_ratio=2.48e9 / 2.60e9)
    assert repr(equal_cell.to_dict()) == repr(Cell().to_dict())
    assert as_cell(" ULA32\n") == as_cell(None) == Cell()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ula33", "ula32, panel8x2"),
        ('{"colums": 16}', r"no field 'colums' \(is it columns"),
        ('{"columns": "many"}', "columns must be numeric"),
        ('{"columns": [8, 2]}', "columns must be one number, got 2"),
        ('{"subcarriers": 612}', "band also needs subband_size .* and subcarrier_hz"),
        ('{"prbs": 52, "subcarrier_hz": 15000}', "or subband_prbs"),
        ('{"downlink_hz": 3500, "uplink_hz": 3300}', "downlink_hz must be in Hz"),
        (
            '{"prbs": 51.5, "subcarrier_hz": 3e4, "subband_prbs": 4}',
            "prbs must be a positive integer",
        ),
        ('{"prbs": 51, "subcarrier_hz": 30, "subband_prbs": 4}', "not in kHz"),
        ('{"prbs": 51, "subcarriers": 612}', "subcarriers must be given only once"),
        ("[1]", "JSON object"),
        ('{"columns": 1e9}', "at most 128 ports"),
        ('{"columns": 2.5}', "columns must be a positive integer"),
        ('{"uplink_hz": NaN}', "uplink_hz"),
        ('{"uplink_hz": 2.48}', "carrier ratio"),
        ('{"subband_hz": [1, 0]}', "ascending"),
        ('{"subband_hz": [2.6e9, 2.601e9]}', "offsets from the carrier"),
        ('{"layers": 2}', "give the codec a rank"),
    ],
)
def test_as_cell_names_the_cause_of_invalid_input(text, cause):
    with pytest.raises(ValueError, match=cause):
        as_cell(text)


def test_as_cell_accepts_other_spellings_and_array_values():
    fields = {"Columns": np.array([[8.0]]), "rows": np.int8(2), "polarizations": 2.0}
    band_fields = {"subcarriers": 612.0, "subcarrier_hz": 30_000, "subband_size": 48.0}
    expected = Cell(2, 8, 2, subband_hz=band(612, 3e4, 48))
    assert as_cell(fields | band_fields | {"carrier_ratio": np.empty((0, 0))}) == expected
    assert load("type1", cell=fields).cell == as_cell("panel8x2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_cell_reads_a_saved_cell_in_any_encoding(tmp_path, encoding):
    cell = Cell(columns=4, port_phase_deg=(0, 10.5, -20, 170))
    file = tmp_path / "Cell.JSON"
    save_cell(cell, file)
    file.write_text(file.read_text().replace("\n", "\r\n"), encoding, newline="")
    assert read_cell(file) == load("type1", str(file)).cell == cell
    with pytest.raises(ValueError, match="unknown cell"):
        as_cell(str(file))


@pytest.mark.parametrize("text", ["", "null", "[]", '{"columns": 8,}', '"cell.json"'])
def test_read_cell_rejects_a_file_without_a_cell(tmp_path, text):
    file = tmp_path / "cell.json"
    file.write_text(text)
    with pytest.raises(ValueError, match=r"cannot read a cell from .*cell\.json"):
        read_cell(file)


@pytest.mark.parametrize("cell", [as_cell(PRB_52), Cell(subband_hz=band(65, 144e3, 5))])
def test_declared_band_survives_every_serialisation(tmp_path, cell):
    save_cell(cell, str(tmp_path / "cell.json"))
    Dataset(np.ones((1, 13, 2, 32), np.complex64), None, cell).save(tmp_path / "channels.npz")
    copies = [
        read_cell(tmp_path / "cell.json"),
        open_channels(tmp_path / "channels.npz").cell,
        as_cell(str(cell)),
        Cell.from_dict(cell.to_dict()),
        deserialize_cell(serialize_cell(cell)),
        pickle.loads(pickle.dumps(cell)),
    ]
    h_dl = np.ones((1, 2, 32, 65), np.complex64)
    for copy in copies:
        assert copy == cell
        assert as_channel(h_dl, copy, "h_dl", "deepmimo").shape == (1, 13, 2, 32)
    assert cell != Cell()
    with pytest.raises(ValueError, match="fits no NR numerology"):
        as_channel(h_dl, Cell(), "h_dl", "deepmimo")


def test_subcarrier_spacing_causes_no_mismatch(tmp_path, pairs):
    declared = load("pathcode-6", PRB_52)
    default = load("pathcode-6")
    assert declared.fingerprint == default.fingerprint
    assert declared.report(pairs.h_dl[:1], default.sound(pairs.h_ul[:1])).ok.all()
    for file_cell, argument in (("ula32", PRB_52), (str(declared.cell), "ula32")):
        np.savez(tmp_path / "channels.npz", h_dl=pairs.h_dl[:1], cell=file_cell)
        assert open_channels(tmp_path / "channels.npz", cell=argument).cell == declared.cell
