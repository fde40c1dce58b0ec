"""Tests of how pursuit decodes arbitrary bytes. Run as a script, this writes golden.json."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from csilink.channel.cell import as_cell
from csilink.channel.layers import singular_vectors
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import shipped_paths
from csilink.codecs.payload import count_bytes
from csilink.codecs.pursuit.dictionary import ONE, PHASE_STEPS
from csilink.codecs.pursuit.scheme import FORMAT_VERSION, Pursuit
from csilink.codecs.scheme import Measurement

GOLDEN = Path(__file__).with_name("golden.json")
Decoder = runpy.run_path(Path(__file__).with_name("reference.py"))["Decoder"]
SMALL = '{"columns": 2, "polarisations": 2, "subband_hz": [-1e6, 0, 0.7e6]}'
UNEVEN = (
    '{"rows": 3, "columns": 5, "subcarriers": 3276, "subcarrier_hz": 30e3, "subband_size": 180}'
)
CASES = [
    ("pursuit-16", "panel8x2", 1),
    ("pursuit-84", "panel8x2", 1),
    ("pursuit-30", "ula32", 1),
    ("pursuit-21", "ula32", 4),
    ("pursuit-q1", "tr38843-32", 2),
    ("pursuit-q6", UNEVEN, 3),
    ("pursuit-45", SMALL, 4),
    ("pursuit-1024", SMALL, 1),
    ("pursuit-3", '{"columns": 1, "polarisations": 2, "subband_hz": [0]}', 2),
]


def draw_payloads(bits, count):
    """Return random payloads. In a stream, half of them are differential reports."""
    values = np.random.default_rng(bits).integers(0, 2, (count, bits), np.uint8)
    values[0] = 0
    values[-1] = 1
    values[1::2, :2] = 0
    return np.packbits(values, axis=1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("name", "cell", "rank"), CASES)
def test_decode_matches_the_reference_decoder_on_arbitrary_bytes(name, cell, rank, stream):
    scheme = Pursuit(name, as_cell(cell), rank)
    reference = Decoder(name, scheme.cell, rank, stream)
    state = scheme.start(1) if stream else {}
    for payload in draw_payloads(scheme.bits, 7)[:, None]:
        expected, length = reference.decode(payload[0])
        assert scheme.lengths(payload, state)[0] == length
        np.testing.assert_array_equal(
            scheme.format.read_reports(payload, state).layers[0], expected
        )
        precoder, state = scheme.decode(payload, state)
        np.testing.assert_allclose(np.linalg.norm(precoder, axis=2), 1, atol=1e-6)
        assert not stream or scheme.stands_alone(payload)[0] != reference.is_differential


def test_golden_payloads_decode_to_their_stored_values():
    golden = json.loads(GOLDEN.read_text())
    assert golden["format"] == FORMAT_VERSION
    for case in golden["cases"]:
        scheme = Pursuit(case["codec"], as_cell(case["cell"]), case["rank"])
        state = scheme.start(1) if case["stream"] else {}
        for expected in case["reports"]:
            payload = np.frombuffer(bytes.fromhex(expected["payload"]), np.uint8)[None]
            summary, state = summarise_report(scheme, payload, state)
            assert summary == expected, f"{case['codec']} has changed: raise FORMAT_VERSION"


def test_phasor_table_has_no_entry_near_a_rounding_tie():
    values = ONE * np.sin(2 * np.pi * np.arange(PHASE_STEPS) / PHASE_STEPS)
    assert abs(values % 1 - 0.5).min() > 1e-4


def test_variable_length_report_decodes_alike_with_any_padding(pairs):
    scheme = Pursuit("pursuit-q4", pairs.cell, 2)
    h = pairs.h_dl[:60]
    payload = scheme.encode(Measurement(h, singular_vectors(h, 2)[0]), {})
    lengths = scheme.lengths(payload, {})
    bits = np.unpackbits(payload, axis=1)
    is_past_end = np.arange(scheme.bits) >= lengths[:, None]
    assert not bits[is_past_end].any()
    assert lengths.max() > 2 * lengths.min()
    for padding in (1, np.unpackbits(draw_payloads(scheme.bits, 60), axis=1)):
        padded = np.packbits(np.where(is_past_end, padding, bits).astype(np.uint8), axis=1)
        np.testing.assert_array_equal(scheme.lengths(padded, {}), lengths)
        np.testing.assert_array_equal(scheme.decode(padded, {})[0], scheme.decode(payload, {})[0])


def summarise_report(scheme, payload, state):
    """Return a report's entry in golden.json, and the next state.

    The entry has each layer's first port on each subband, and the sum of all its values.
    """
    parsed = scheme.format.read_reports(payload, state)
    layers = parsed.layers
    next_state = parsed.next_state
    assert payload.shape == (1, count_bytes(scheme.bits))
    parts = layers[0, ..., None].view(float).astype(int)
    summary = {"payload": payload.tobytes().hex(), "length": int(scheme.lengths(payload, state)[0])}
    summary["first_port"] = parts[:, :, 0].tolist()
    return summary | {"sums": parts.sum(axis=(1, 2)).tolist()}, next_state


def build_golden_case(name, cell, rank, stream):
    scheme = Pursuit(name, as_cell(cell), rank)
    user = MovingUsers.on(shipped_paths("train")[7:8], scheme.cell, np.random.default_rng(0))
    state = scheme.start(1) if stream else {}
    reports = []
    for time_s in (0, 5e-3, 10e-3)[: 3 if stream else 1]:
        h = user.channel(time_s, 5)
        payload = scheme.encode(Measurement(h, singular_vectors(h, rank)[0]), state)
        summary, state = summarise_report(scheme, payload, state)
        reports.append(summary)
    return {"codec": name, "cell": cell, "rank": rank, "stream": stream, "reports": reports}


if __name__ == "__main__":
    cases = (
        json.dumps(build_golden_case(*case, stream)) for case in CASES for stream in (False, True)
    )
    lines = ",\n".join(cases)
    GOLDEN.write_text(f'{{"format": {FORMAT_VERSION}, "cases": [\n{lines}\n]}}\n')
