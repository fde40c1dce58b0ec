"""Results and files of commit 515784d, which every later release must reproduce and open whole.

`data_2` was written by that commit. Never regenerate these files. Only documented names are used.

The keys of `golden.npz` are `CODEC/CELL/RANK/AHEAD/FIELD`, where AHEAD is `-` outside a stream.
Complex arrays are stored as float16 pairs, and precoders only on `STORED_SUBBANDS`.
"""

import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import loadmat

from csilink.channel.cell import Cell
from csilink.codecs import load
from support import invoke_cli

DATA = Path(__file__).parent / "data_2"
GOLDEN = dict(np.load(DATA / "golden.npz"))
CHANNELS = dict(np.load(DATA / "inputs.npz"))
CASES = [key.removesuffix("/payload") for key in GOLDEN if key.endswith("/payload")]
STREAM_CASES = [case for case in CASES if not case.endswith("/-")]
SUPERSEDED_CASES = [
    "dual-imrunet-6/ula32/auto/-",
    "dual-imrunet-ne-24/ula32/2/-",
    "dual-imrunet-ne-24/ula32/auto/-",
]
"""The release restored every layer with the first layer's uplink shifts."""
INDEPENDENT_CASES = [case for case in CASES if case not in STREAM_CASES + SUPERSEDED_CASES]
STORED_SUBBANDS = [0, 5, 12]
SNR_DB = np.array([-5.0, 4.0, 12.0, 25.0])
STREAM_SNR_DB = np.array([3.0, 20.0])
LOST_PERIOD = 9
"""The period in which a stream's first user loses its report."""


def to_complex(parts):
    return parts.astype(np.float32).view(np.complex64)


def load_case(case):
    """Return the case's codec, and the port phasors `[bs_antenna]` of its cell."""
    name, cell, rank, _ = case.split("/")
    phasors = np.complex64(1)
    if cell == "calibrated":
        port_phase_deg = CHANNELS["port_phase_deg"]
        cell = Cell(rows=2, columns=8, polarisations=2, port_phase_deg=tuple(port_phase_deg))
        phasors = np.exp(1j * np.deg2rad(port_phase_deg)).astype(np.complex64)
    return load(name, cell=cell, rank=rank if rank == "auto" else int(rank)), phasors


def get_channels(case, phasors):
    """Return the downlink and the uplink of a case outside a stream."""
    array = "ula32" if "/ula32/" in case else "panel8x2"
    return [to_complex(CHANNELS[f"{array}/{link}"]) * phasors for link in ("h_dl", "h_ul")]


def assert_precoder_is_released(precoder, case):
    released = to_complex(GOLDEN[f"{case}/precoder"])
    np.testing.assert_allclose(precoder[..., STORED_SUBBANDS, :, :], released, rtol=0, atol=2e-3)


def assert_fields_are_released(fields, case):
    """Compare each field that is stored. A codec that uses the uplink has no stored CQI."""
    for name in ("payload", "lengths", "rank", "status", "cqi"):
        if f"{case}/{name}" in GOLDEN:
            np.testing.assert_array_equal(fields[name], GOLDEN[f"{case}/{name}"], err_msg=name)
    np.testing.assert_allclose(fields["sgcs"], GOLDEN[f"{case}/sgcs"], rtol=0, atol=1e-4)
    assert_precoder_is_released(fields["precoder"], case)


def stack_fields(results):
    names = ("payload", "lengths", "rank", "status", "cqi", "sgcs", "precoder")
    return {name: np.stack([getattr(result, name) for result in results]) for name in names}


def run_stream(case, scale=1):
    """Return the stream's result in each period."""
    codec, phasors = load_case(case)
    stream = codec.stream(ahead=int(case.split("/")[-1]))
    results = []
    for period, h_dl in enumerate(to_complex(CHANNELS["periods"]) * phasors * scale):
        lost = np.array([period == LOST_PERIOD, False])
        results.append(stream.feedback(h_dl, snr_db=STREAM_SNR_DB, lost=lost))
    return results


@pytest.mark.parametrize("case", INDEPENDENT_CASES)
def test_feedback_matches_release(case):
    codec, phasors = load_case(case)
    result = codec.feedback(*get_channels(case, phasors), snr_db=SNR_DB, check=False)
    assert codec.fingerprint == GOLDEN[f"{case}/fingerprint"]
    assert_fields_are_released(
        {name: rows[0] for name, rows in stack_fields([result]).items()}, case
    )


@pytest.mark.parametrize("case", INDEPENDENT_CASES)
def test_released_payload_decodes_to_released_precoder(case):
    codec, phasors = load_case(case)
    _, h_ul = get_channels(case, phasors)
    payload = GOLDEN[f"{case}/payload"]
    assert_precoder_is_released(codec.decode(payload, h_ul), case)
    np.testing.assert_array_equal(codec.lengths(payload), GOLDEN[f"{case}/lengths"])


@pytest.mark.parametrize("case", SUPERSEDED_CASES)
def test_superseded_payload_decodes_at_its_released_rank_under_the_same_fingerprint(case):
    codec, phasors = load_case(case)
    h_dl, h_ul = get_channels(case, phasors)
    payload = GOLDEN[f"{case}/payload"]
    assert codec.fingerprint == GOLDEN[f"{case}/fingerprint"]
    precoder = codec.decode(payload, h_ul)
    np.testing.assert_array_equal(precoder.any(axis=(1, 2)).sum(axis=1), GOLDEN[f"{case}/rank"])
    np.testing.assert_array_equal(codec.lengths(payload), GOLDEN[f"{case}/lengths"])
    if codec.rank != "auto":
        np.testing.assert_array_equal(codec.encode(h_dl), payload)


@pytest.mark.parametrize("case", STREAM_CASES)
def test_stream_matches_release(case):
    assert_fields_are_released(stack_fields(run_stream(case)), case)


def test_shipped_fingerprints_match_release():
    released = json.loads((DATA / "fingerprints.json").read_text("utf-8"))
    assert {name: load(name).fingerprint for name in released} == released


def read_variables(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return {name: values[()] for name, values in file.items()}
    if path.suffix == ".mat":
        return {name: values for name, values in loadmat(path).items() if name[0] != "_"}
    return dict(np.load(path))


@pytest.mark.parametrize("suffix", ["npz", "h5", "mat"])
def test_sequences_open_and_results_keep_every_released_variable(suffix, addresses, tmp_path):
    output_path = tmp_path / f"results.{suffix}"
    options = ["--codec=pursuit-q3", "--rank=auto", "--snr-db=10", "--ahead=1"]
    invoke_cli("send", DATA / f"sequences.{suffix}", *options, f"--out={output_path}", *addresses)
    actual = read_variables(output_path)
    released = read_variables(DATA / output_path.name)
    del released["results_version"]
    # A stream's payloads are now marked; the release stored them under the codec's own fingerprint.
    fingerprints = [np.ravel(each.pop("fingerprint")).astype(str)[0] for each in (actual, released)]
    assert fingerprints[0] == f"{fingerprints[1]}-stream"
    for name, expected in released.items():
        assert np.shape(actual[name]) == np.shape(expected), name
        if np.issubdtype(np.asarray(expected).dtype, np.inexact):
            np.testing.assert_allclose(actual[name], expected, rtol=0, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], expected, err_msg=name)


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def assert_rows_are_released(actual_path, released_path, key_columns, value_columns):
    """Each released row must be present, with all its columns and the same `value_columns`."""
    actual_rows = {tuple(row[name] for name in key_columns): row for row in read_rows(actual_path)}
    for released in read_rows(released_path):
        actual = actual_rows[tuple(released[name] for name in key_columns)]
        assert released.keys() <= actual.keys()
        assert actual["fingerprint"] == released["fingerprint"]
        for name in value_columns:
            expected = pytest.approx(float(released[name] or "nan"), rel=1e-3, nan_ok=True)
            assert float(actual[name] or "nan") == expected, (released["codec"], name)


def test_report_keeps_released_columns_and_values(tmp_path):
    options = ["--codec=type1", "--codec=pursuit-q3", "--rank=1", "--rank=2", "--snr-db=10"]
    invoke_cli("evaluate", DATA / "pairs.npz", *options, f"--out={tmp_path / 'report.html'}")
    columns = ("bits", "mean_bits", "sgcs", "sgcs_layer_2", "rate", "mean_rank", "samples")
    assert_rows_are_released(
        tmp_path / "report.csv", DATA / "report.csv", ("codec", "rank"), columns
    )


def test_simulation_resumes_from_released_drops(tmp_path):
    drops_path = Path(shutil.copy(DATA / "cell.drops.jsonl", tmp_path))
    options = ["--codec=type1", "--codec=etype2-pc1", "--drops=2", "--users=2", "--slots=10"]
    invoke_cli("simulate", *options, f"--out={tmp_path / 'cell.html'}")
    assert drops_path.read_bytes() == (DATA / "cell.drops.jsonl").read_bytes()
    columns = ("mean_mbit_s", "edge_mbit_s", "share_of_ideal", "report_bits", "block_errors")
    assert_rows_are_released(tmp_path / "cell.csv", DATA / "cell.csv", ("codec", "rank"), columns)
