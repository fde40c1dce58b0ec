"""Tests of all codebooks: their arrays, arbitrary payloads, and documented bits."""

import re

import numpy as np
import pytest

from csilink.channel.cell import Cell, band
from csilink.channel.synthesis import florence
from csilink.codecs import load
from csilink.codecs.nr.grid import LAYOUTS
from support import ROOT
from ts38214_reference import make_cell


@pytest.mark.parametrize(("n1", "n2"), LAYOUTS)
def test_feedback_scores_alike_on_a_standard_array_and_its_transpose(n1, n2):
    subbands = band(48 * min(19, n1 * n2 + 3 * n2 - 4), 15e3, 48)
    cell, transposed_cell = (Cell(*sides, 2, subband_hz=subbands) for sides in ((n2, n1), (n1, n2)))
    h = florence(30, cell).h_dl
    transposed_h = h.reshape(*h.shape[:3], 2, n1, n2).swapaxes(4, 5).reshape(h.shape)
    cases = [("type1", 1), ("etype2-pc2", 1)]
    if n1 > n2:
        cases.append(("type1", 3))
    for name, rank in cases:
        score = np.nanmean(load(name, cell, rank=rank).feedback(h).sgcs)
        assert rank > 1 or score > 0.6
        transposed_sgcs = (
            load(name, transposed_cell, rank=rank).feedback(transposed_h, check=False).sgcs
        )
        assert np.nanmean(transposed_sgcs) == pytest.approx(score, abs=0.01)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *(
            (name, cell)
            for name in ("type1", "type1-subband")
            for cell in (Cell(), make_cell(2, 2))
        ),
        *((f"etype2-pc{n}", cell) for n in (2, 3, 6) for cell in (Cell(), make_cell(3, 2, 3))),
        ("etype2-pc1", make_cell(16, 4, 19)),
        ("type1-modeb-subband", make_cell(6, 4)),
    ],
    ids=lambda value: getattr(value, "ports", value),
)
def test_decode_returns_orthonormal_precoders_for_arbitrary_bits(name, cell, rank):
    codec = load(name, cell, rank=rank)
    rng = np.random.default_rng(0)
    payload = np.packbits(rng.random((100, codec.bits)) < np.linspace(0, 1, 100)[:, None], axis=1)
    w = codec.decode(payload)
    np.testing.assert_allclose(w.conj().mT @ w - np.eye(rank), 0, atol=1e-3)
    assert (codec.lengths(payload) <= codec.bits).all()


@pytest.mark.parametrize(
    ("name", "cell", "rank", "message"),
    [
        ("type1", Cell(columns=64), 1, r"\(N1, N2\) in \[\(2, 1\).*clauses 5.2.2.2.1 and"),
        ("type1-modeb", make_cell(8, 2), 1, "5.2.2.2.1a, has mode B only from 48 ports"),
        ("etype2-pc1", Cell(columns=2), 1, "5.2.2.2.5, needs at least 4 ports"),
        ("etype2-pc3", make_cell(2, 1), 1, "5.2.2.2.5, allows only combinations 1 and 2 at 4"),
        ("etype2-pc7", make_cell(6, 2), 1, "5.2.2.2.5, allows combinations 7 and 8 only from 32"),
        ("etype2-pc8", make_cell(8, 2), 3, "5.2.2.2.5, allows combinations 7 and 8 only at ranks"),
        (
            "etype2-pc1",
            make_cell(8, 2, 4),
            3,
            "at most 2 K0 = 2, the coefficients.*5.2.2.2.5.*got 3",
        ),
    ],
)
def test_load_rejects_an_excluded_configuration_and_cites_its_clause(name, cell, rank, message):
    with pytest.raises(ValueError, match=message):
        load(name, cell, rank=rank)


def test_documented_bits_equal_codec_bits():
    text = (ROOT / "docs/codebooks.md").read_text()
    rows = re.findall(
        r"^\| `([\w-]+)` \| (\d+) \| (\d+) \| (\d+|-) \| (\d+|-) \|$", text, re.MULTILINE
    )
    assert len(rows) == 14
    for name, *documented_bits in rows:
        for rank, bits in enumerate(map(int, filter(str.isdecimal, documented_bits)), 1):
            assert load(name, "panel8x2", rank=rank).bits == bits, (name, rank)
