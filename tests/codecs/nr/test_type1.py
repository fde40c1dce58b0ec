"""Type I, against the standard's tables written out one entry at a time."""

from itertools import product

import numpy as np
import pytest

from csilink.arrays import normalise_gain
from csilink.channel.cell import Cell
from csilink.channel.layers import singular_vectors
from csilink.channel.quality import link_quality, mmse_sinr
from csilink.channel.synthesis import florence
from csilink.codecs import load
from support import draw_gaussian
from ts38214_reference import (
    build_beam,
    count_field_bits,
    make_cell,
    normalise_columns,
    pack_fields,
)

SECOND_BEAMS = {
    (8, 2): ("00 10 01 20", None),
    (4, 4): ("00 10 01 11", None),
    (4, 2): ("00 10 01 20", None),
    (4, 3): ("00 10 01 20", None),
    (16, 1): ("00 10 20 30", None),
    (2, 1): ("00 10", "10"),
    (4, 1): ("00 10 20 30", "10 20 30"),
    (6, 1): ("00 10 20 30", "10 20 30 40"),
    (2, 2): ("00 10 01 11", "10 01 11"),
    (3, 2): ("00 10 01 20", "10 01 11 20"),
    (8, 3): ("00 10 01 20", "10 01 11 20"),
    (8, 8): ("00 10 01 20", "10 01 11 20"),
}
"""(k1 / O1, k2 / O2) at rank 2, and at ranks 3 and 4 unless the array splits into halves."""


def generate_entries(n1, n2, rank):
    """Yield each codebook entry's payload and precoding matrix."""
    offsets = "00" if rank == 1 else SECOND_BEAMS[n1, n2][1 if rank > 2 else 0]
    counts = [4 * n1, 4 * n2 if n2 > 1 else 1, len(offsets.split()) if offsets else 4]
    counts[0] //= 1 if offsets else 2
    counts.append(4 if rank == 1 else 2)
    for first, second, third, n in product(*map(range, counts)):
        f = 1j**n
        if offsets:
            k1, k2 = (4 * int(k) for k in offsets.split()[third])
            a = build_beam(first, second, n1, n2)
            b = build_beam(first + k1, second + k2, n1, n2)
            columns = [(a, f * a), (b, f * b), (a, -f * a), (b, -f * b)]
            columns = columns[::3] if rank == 2 else columns[:rank]
        else:
            u = build_beam(first, second, n1 // 2, n2)
            t = np.exp(1j * np.pi * third / 4)
            signs = [(1, 1), (-1, 1), (1, -1), (-1, -1)][:rank]
            columns = [(u, s1 * t * u, s2 * f * u, s1 * s2 * f * t * u) for s1, s2 in signs]
        fields = zip((first, second, third, n), map(count_field_bits, counts), strict=True)
        yield (
            pack_fields(*fields)[0],
            normalise_columns(np.array([np.concatenate(c) for c in columns]).T),
        )


@pytest.mark.parametrize(
    ("n1_n2", "name", "bits"),
    [
        ((16, 1), "type1", [8, 9, 8, 8]),
        ((16, 1), "type1-subband", [32, 21, 20, 20]),
        *((n1_n2, "type1", [10, 11, 10, 10]) for n1_n2 in [(8, 2), (4, 4)]),
        *((n1_n2, "type1-subband", [34, 23, 22, 22]) for n1_n2 in [(8, 2), (4, 4)]),
        ((2, 1), "type1", [5, 5, 4, 4]),
        *((n1_n2, "type1", [11, 12, 12, 12]) for n1_n2 in [(8, 3), (6, 4), (16, 2), (8, 4)]),
        *((n1_n2, "type1", [12, 13, 13, 13]) for n1_n2 in [(16, 4), (8, 8)]),
        *((n1_n2, "type1-modeb", [11, 18, 25, 32]) for n1_n2 in [(8, 3), (16, 2)]),
        ((8, 8), "type1-modeb", [12, 20, 28, 36]),
    ],
)
def test_bits_match_the_standard(n1_n2, name, bits):
    assert [load(name, make_cell(*n1_n2), rank=rank).bits for rank in (1, 2, 3, 4)] == bits


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("n1_n2", SECOND_BEAMS, ids=str)
def test_decode_matches_every_table_entry_and_encode_finds_the_best(n1_n2, rank):
    payloads, matrices = map(np.array, zip(*generate_entries(*n1_n2, rank), strict=True))
    cell = make_cell(*n1_n2, subbands=2)
    codec = load("type1", cell, rank=rank)
    np.testing.assert_allclose(codec.scheme.decode(payloads, {})[0][:, 1], matrices, atol=1e-5)
    h = draw_gaussian(np.random.default_rng(0), 4, 2, 4, cell.ports)
    gains = singular_vectors(h, rank)[0].transpose(3, 0, 1, 2) @ matrices.conj().T[:, None]
    best = np.mean(np.abs(gains) ** 2, axis=(0, 2)).max(axis=1)
    np.testing.assert_allclose(codec.feedback(h, check=False).sgcs.mean(axis=1), best, atol=1e-4)


@pytest.mark.parametrize("cell", [Cell(1, 1, 2), Cell(1, 2, 1), Cell(2, 1, 1)], ids=str)
def test_two_ports_use_the_two_port_table(cell):
    rank_1, rank_2 = (load("type1", cell, rank=rank) for rank in (1, 2))
    assert (rank_1.bits, rank_2.bits) == (2, 1)
    for n, co_phase in enumerate([1, 1j, -1, -1j]):
        np.testing.assert_allclose(
            rank_1.decode(pack_fields((n, 2)))[0, 0] * 2**0.5, [[1], [co_phase]], atol=1e-6
        )
    for n, matrix in enumerate([[[1, 1], [1, -1]], [[1, 1], [1j, -1j]]]):
        np.testing.assert_allclose(
            rank_2.decode(pack_fields((n, 1)))[0, 0] * 2**0.5, matrix, atol=1e-5
        )
        h = np.tile(np.diag([2, 1]) @ np.conj(matrix).T, (1, 13, 1, 1)).astype(complex)
        assert rank_2.encode(h) == pack_fields((n, 1))


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_subband_co_phases_never_lower_sgcs(rank):
    h = florence(30, make_cell(8, 2)).h_dl
    wideband_sgcs, subband_sgcs = (
        load(name, make_cell(8, 2), rank=rank).feedback(h).sgcs.mean(axis=1)
        for name in ("type1", "type1-subband")
    )
    assert not (subband_sgcs < wideband_sgcs - 1e-4).any()
    assert np.nanmean(subband_sgcs - wideband_sgcs) > 0.002


@pytest.mark.parametrize("name", ["type1-modeb", "type1-modeb-subband"])
def test_mode_b_decodes_a_beam_for_each_layer_and_round_trips(name):
    beams = [5, 17, 5, 23]  # A payload holds n, and a PMI holds i1,2 = N1 N2 - 1 - n.
    q1, q2 = (1, 3)
    phases = np.array([[1, 2], [0, 3], [3, 0], [2, 2]])
    if not name.endswith("subband"):
        phases = phases[:, :1]
    payload = pack_fields(
        (4 * q1 + q2, 4), *((n, 5) for n in beams), *((n, 2) for n in phases.flat)
    )
    vectors = [build_beam(4 * (n % 8) + q1, 4 * (n // 8) + q2, 8, 3) for n in beams]
    columns = [
        [np.r_[a, 1j**n * a] for n in layer_phases]
        for a, layer_phases in zip(vectors, phases, strict=True)
    ]
    expected = np.broadcast_to(normalise_columns(np.transpose(columns, (1, 2, 0))), (1, 2, 48, 4))
    codec = load(name, make_cell(8, 3, subbands=2), rank=4)
    np.testing.assert_allclose(codec.decode(payload), expected, atol=1e-5)
    np.testing.assert_array_equal(codec.encode((expected * [4, 3, 2, 1]).conj().mT), payload)


def test_mode_b_decodes_to_orthogonal_layers():
    codec = load("type1-modeb-subband", make_cell(8, 4), rank=4)
    rng = np.random.default_rng(0)
    h = draw_gaussian(rng, 20, 13, 4, 64) + 3 * build_beam(3, 5, 8, 4)[np.arange(64) % 32]
    h[..., 32:] *= draw_gaussian(rng, 20, 1, 4, 1)
    w, _ = codec.scheme.decode(codec.encode(h), {})
    np.testing.assert_allclose(w.conj().mT @ w - np.eye(4), 0, atol=1e-5)


@pytest.mark.parametrize(("name", "rank"), [("type1", 2), ("type1", 4), ("type1-subband", 3)])
def test_encode_with_snr_approaches_the_best_rate_of_any_entry(name, rank):
    cell = make_cell(4, 2, subbands=3)
    snr_db = np.full(20, 10.0)
    h = normalise_gain(florence(20, cell).h_dl)
    matrices = np.array([matrix for _, matrix in generate_entries(4, 2, rank)])
    sinr = mmse_sinr((h[:, None] @ matrices[:, None]).reshape(20, -1, 4, rank), snr_db)
    rates = np.log2(1 + sinr).sum(axis=2).reshape(20, -1, 2, 3)
    best = (rates.mean(3) if name == "type1" else rates.max(2).mean(2)).reshape(20, -1).max(1)
    result = load(name, cell, rank=rank).feedback(h, snr_db=snr_db)
    actual_rates, _ = link_quality(h @ result.precoder, snr_db)
    assert actual_rates[result.ok].mean() == pytest.approx(best[result.ok].mean(), rel=0.02)
