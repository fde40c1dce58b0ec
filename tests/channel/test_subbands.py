"""The grouping of subcarriers into subbands."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.assumptions import LayoutWarning
from csilink.channel.band import describe_band
from csilink.channel.cell import Cell, as_cell, band
from csilink.channel.checks import compute_sample_status, merge_status
from csilink.channel.dataset import Dataset
from csilink.channel.eigen import compute_leading_eigenvectors
from csilink.channel.impairments import Conditions
from csilink.channel.layers import singular_vectors
from csilink.channel.layout import as_channel
from csilink.channel.paths import shipped_paths
from csilink.channel.subbands import compute_subband_sizes, subband_of, to_subbands
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from support import draw_gaussian


@given(st.integers(3, 275), st.sampled_from([4, 8, 16, 32]))
def test_compute_subband_sizes_follows_a_declared_band(prbs, size):
    prbs = max(min(prbs, 19 * size), size + 1)
    cell = as_cell(
        f'{{"subcarriers": {12 * prbs}, "subcarrier_hz": 3e4, "subband_size": {12 * size}}}'
    )
    assert compute_subband_sizes(cell, 12 * prbs)[0] == 12 * size


def test_subband_of_gives_51_prbs_a_short_last_subband():
    assert Cell().subband_hz == band(624, 15e3, 48)
    assert np.bincount(subband_of(Cell(), 612)).tolist() == [48] * 12 + [36]


def test_to_subbands_keeps_the_leading_eigenvector_of_the_mean_covariance():
    cell = Cell(subband_hz=(0,))
    h = draw_gaussian(np.random.default_rng(0), 4, 12, 2, 32)
    small = h * 1e-25
    h[1, 6] = small[1, 6] = 0
    small[2] = 0
    small[3, 0, 0, 0] = np.inf
    reduced = to_subbands(small, cell)[:, 0]
    expected = np.linalg.svd(h[:2].reshape(2, -1, 32))[2][:, 0]
    assert np.abs(np.vecdot(np.linalg.svd(reduced[:2])[2][:, 0], expected)).min() > 0.9999
    assert not reduced[2].any()
    assert np.isnan(reduced[3]).all()


def test_grouped_subcarriers_score_as_well_as_the_middle_subcarrier():
    """Each of a subband's three subcarriers is synthesised with the same paths and phases."""

    def synthesise_at_offset(offset_hz):
        cell = Cell(subband_hz=tuple(np.array(Cell().subband_hz) + offset_hz))
        rng = np.random.default_rng(0)
        paths = shipped_paths("validation")
        return synthesise(paths, cell, 100, rng, Conditions(timing_offset_s=1e-6))

    subcarriers = [synthesise_at_offset(offset) for offset in (-240e3, 0, 240e3)]
    h_dl, h_ul = (
        np.stack([getattr(data, name) for data in subcarriers], 2).reshape(100, 39, 4, 32)
        for name in ("h_dl", "h_ul")
    )
    codec = load("pathcode-48")
    with pytest.warns(LayoutWarning, match="states no band"):
        grouped = codec.feedback(h_dl, h_ul, layout="sample subcarrier ue_antenna bs_antenna")
    middle = subcarriers[1]
    assert grouped.sgcs.mean() > codec.feedback(middle.h_dl, middle.h_ul).sgcs.mean() - 0.01


@pytest.mark.parametrize(("declared", "actual"), [(624, 1024), (612, 3276), (612, 624)])
def test_compute_subband_sizes_rejects_a_count_that_contradicts_the_band(declared, actual):
    with pytest.raises(ValueError, match="Cut off any guard carriers"):
        compute_subband_sizes(Cell(subband_hz=band(declared, 15e3, 48)), actual)


@given(
    st.integers(24, 275), st.integers(0, 100), st.sampled_from([1, 2]), st.sampled_from([15e3, 6e4])
)
def test_subbands_count_from_common_resource_block_0(prbs, first, multiplier, hz):
    # The smaller subband size of TS 38.214, table 5.2.1.4-2.
    size = (4 if prbs <= 72 else 8 if prbs <= 144 else 16) * multiplier
    cell = as_cell({"prbs": prbs, "first_prb": first, "subband_prbs": size, "subcarrier_hz": hz})
    expected = (np.arange(12 * prbs) // 12 + first) // size - first // size
    # A cell that went through a file or a request has only its centres.
    for cell_copy in (cell, as_cell(str(cell))):
        np.testing.assert_array_equal(subband_of(cell_copy, 12 * prbs), expected)


def test_to_subbands_reduces_short_outer_subbands_separately():
    cell = Cell(subband_hz=band(624, 15e3, 96, 72))
    assert describe_band(cell).startswith("8 subbands of up to 1.44 MHz in 9.36 MHz at 2.6 GHz")
    h = draw_gaussian(np.random.default_rng(0), 2, 8, 2, 32)
    subcarriers = np.repeat(h, [24, *[96] * 6, 24], axis=1)
    np.testing.assert_allclose(to_subbands(subcarriers, cell), h, atol=1e-4)


@pytest.mark.parametrize(("count", "hz"), [(3276, 3e4), (1248, 15e3), (65, 144e3)])
def test_as_channel_requires_a_declared_band_if_no_numerology_fits(count, hz):
    h = np.ones((1, 1, 32, count), np.complex64)
    layout = "deepmimo"
    declared = as_cell({"subcarriers": count, "subcarrier_hz": hz, "subband_size": count // 13})
    assert as_channel(h, declared, "h_dl", layout).shape == (1, 13, 1, 32)
    with pytest.raises(ValueError, match=r"fits no NR numerology.*9\.36 MHz.*state the band"):
        as_channel(h, Cell(), "h_dl", layout)


def test_to_subbands_ignores_unsounded_subcarriers():
    h = draw_gaussian(np.random.default_rng(0), 1, 13, 2, 32)
    subcarriers = np.repeat(h, 48, axis=1)
    subcarriers[:, 312:] = 0
    subcarriers[:, ::2] = 0
    actual = to_subbands(subcarriers, Cell())
    np.testing.assert_allclose(actual[:, :7], h[:, :7], atol=1e-4)
    assert not actual[:, 7:].any()
    assert Dataset(h, actual, Cell()).compute_status().tolist() == [0]


@pytest.mark.parametrize("shape", [(48, 4, 32), (3, 4, 32), (5, 8, 4), (20, 8, 128)])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_to_subbands_matches_the_rotated_leading_factors_at_any_scale(shape, scale):
    h = draw_gaussian(np.random.default_rng(0), 3, *shape)
    layers = min(shape[1:])
    _, values, vectors = np.linalg.svd(h.reshape(3, -1, shape[2]).astype(complex), False)
    factors = (values[..., None] * vectors)[:, :layers] / shape[0] ** 0.5
    left, _, right = np.linalg.svd(h[:, shape[0] // 2] @ factors.conj().swapaxes(1, 2), False)
    actual = to_subbands(h * np.float32(scale), Cell(subband_hz=(0,)))[:, 0] / np.float32(scale)
    np.testing.assert_allclose(actual, left @ right @ factors, atol=2e-3)


def test_to_subbands_preserves_the_layer_count():
    rng = np.random.default_rng(0)
    cell = Cell(subband_hz=(0,))
    one_path = draw_gaussian(rng, 1, 48, 4, 1) * draw_gaussian(rng, 1, 1, 1, 32)
    identical_antennas = np.repeat(draw_gaussian(rng, 1, 48, 1, 32), 4, axis=2)
    actual = to_subbands(np.concatenate([one_path, identical_antennas]), cell)
    assert singular_vectors(actual, 4)[1].tolist() == [1, 4]


def test_leading_eigenvectors_are_orthonormal_for_repeated_and_zero_eigenvalues():
    x = draw_gaussian(np.random.default_rng(0), 120, 40, 12)
    x[0] = 0
    x[1] = x[1, 0]  # Rank 1.
    x[2] = np.eye(40, 12)  # All eigenvalues are equal.
    x[3] = x[3] * 0.1 ** np.arange(12)
    fractions, v = compute_leading_eigenvectors(x.view("f4").swapaxes(1, 2) @ x.view("f4"), 4)
    gram = x.conj().swapaxes(1, 2) @ x / (np.abs(x) ** 2).sum(axis=(1, 2), keepdims=True).clip(1e-9)
    np.testing.assert_allclose(fractions, np.linalg.eigvalsh(gram)[:, :-5:-1], atol=1e-5)
    np.testing.assert_allclose(v @ gram.swapaxes(1, 2), fractions[..., None] * v, atol=1e-5)
    assert np.abs(v @ v.conj().swapaxes(1, 2) - np.eye(4)).max() < 1e-5


def test_dataset_compute_status_matches_compute_sample_status():
    rng = np.random.default_rng(0)
    h_dl, h_ul = rng.choice(np.complex64([0, 1j, 1, 1, np.nan, np.inf]), (2, 400, 2, 1, 1))
    expected = merge_status(
        compute_sample_status(h_dl, uplink=False), compute_sample_status(h_ul, uplink=True)
    )
    assert set(expected) == {0, 1, 2, 3, 4}
    np.testing.assert_array_equal(Dataset(h_dl, h_ul, Cell()).compute_status(), expected)
