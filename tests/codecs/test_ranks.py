"""Layers, rank adaptation and CQI, which the pipeline gives every codec alike."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.cell import PRESETS
from csilink.channel.checks import Status
from csilink.channel.layers import orthonormal, singular_vectors
from csilink.channel.quality import link_quality
from csilink.channel.synthesis import florence
from csilink.codecs import list_shipped_names, load
from support import assert_feedback_equal, draw_gaussian

UPA = PRESETS["panel8x2"]
FAMILIES = "pathcode-30", "pursuit-84", "pursuit-q4", "type1", "etype2-pc4", "fetype2-p16-pc2"


@pytest.fixture(scope="module")
def data():
    return florence(40, UPA, seed=5)


def compute_rates_and_cqis(h, precoder, snr_db):
    """Return each sample's rate and CQI, with its power split between its nonzero layers."""
    h = h / np.sqrt(np.mean(np.abs(h.astype(complex)) ** 2, (1, 2, 3), keepdims=True))
    layer_counts = precoder.any(axis=(1, 2)).sum(axis=1)
    each = (
        link_quality((h[n] @ precoder[n, ..., : layer_counts[n]])[None], np.array([snr_db]))
        for n in range(len(h))
    )
    return np.concatenate(list(map(np.concatenate, each))).reshape(-1, 2).T


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(0, 4), st.integers(4, 12))
def test_singular_vectors_match_the_svd(seed, rank, extra_antennas, ports):
    h = draw_gaussian(np.random.default_rng(seed), 2, 3, rank + extra_antennas, ports)
    vectors, layers = singular_vectors(h, rank)
    expected = np.linalg.svd(h.astype(complex))[2][..., :rank, :]
    np.testing.assert_allclose(
        np.abs(expected @ vectors), np.ones((2, 3, 1, 1)) * np.eye(rank), atol=1e-3
    )
    assert layers.tolist() == [rank] * 2


@given(st.integers(0, 2**32), st.integers(2, 4), st.sampled_from([0, 1e-6, 1e-2, 1]))
def test_orthonormal_returns_the_nearest_layers_even_if_they_coincide(seed, rank, separation):
    rng = np.random.default_rng(seed)
    w = draw_gaussian(rng, 5, 8, 1) + separation * draw_gaussian(rng, 5, 8, rank)
    w = w / np.linalg.norm(w, axis=1, keepdims=True)
    result = orthonormal(w)
    assert not orthonormal(np.pad(w, [(0, 0), (0, 0), (0, 1)]))[..., -1].any()
    gram = result.conj().swapaxes(1, 2) @ result
    np.testing.assert_allclose(gram, np.broadcast_to(np.eye(rank), gram.shape), atol=1e-3)
    overlap = np.einsum("npl,npl->n", result.conj(), w).real
    np.testing.assert_allclose(overlap, np.linalg.svd(w)[1].sum(axis=1), atol=1e-3)


@pytest.mark.parametrize("rank", [2, 4])
@pytest.mark.parametrize("name", [*FAMILIES, "uplink-only"])
def test_feedback_returns_orthonormal_layers_scored_against_their_singular_vectors(
    data, name, rank
):
    h_dl = data.h_dl / np.abs(data.h_dl).max((1, 2, 3), keepdims=True)
    h_dl = h_dl + 0.02 * draw_gaussian(np.random.default_rng(0), *h_dl.shape)
    codec = load(name, UPA, rank=rank)
    result = codec.feedback(h_dl, data.h_ul, check=False)
    gram = result.precoder.conj().swapaxes(2, 3) @ result.precoder
    np.testing.assert_allclose(gram, np.broadcast_to(np.eye(rank), (40, 13, rank, rank)), atol=1e-3)
    vectors = np.linalg.svd(h_dl.astype(complex))[2][:, :, :rank]
    expected = np.abs(np.diagonal(vectors @ result.precoder, axis1=2, axis2=3)) ** 2
    np.testing.assert_allclose(result.sgcs, expected.mean(axis=1), atol=2e-3)
    payload = codec.encode(h_dl, pilots=codec.pilots(data.h_ul))
    np.testing.assert_array_equal(codec.decode(payload, data.h_ul), result.precoder)
    np.testing.assert_array_equal(codec.lengths(payload), result.lengths)


def test_single_layer_codec_codes_each_layer_in_turn(data):
    rank_1, rank_2 = (load("pathcode-84", rank=rank) for rank in (1, 2))
    assert (rank_2.bits, rank_2.scheme.single_layer) == (168, True)
    first, both = (codec.feedback(data.h_dl, data.h_ul) for codec in (rank_1, rank_2))
    bits = [np.unpackbits(result.payload[both.ok], axis=1)[:, :84] for result in (first, both)]
    np.testing.assert_array_equal(*bits)
    assert np.nanmean(both.sgcs[:, 1]) > 0.8


def test_feedback_flags_or_rejects_a_rank_above_that_of_the_channel(data):
    h = draw_gaussian(np.random.default_rng(0), 3, 13, 2, 32)
    h[1, 7, 1] = (0.3 + 2j) * h[1, 7, 0]
    result = load("etype2-pc4", UPA, rank=2).feedback(h)
    assert result.status.tolist() == [0, Status.LAYER_WITHOUT_POWER, 0]
    assert not result.precoder[1].any()
    assert load("etype2-pc4", UPA, rank="auto").feedback(h, snr_db=60).rank.tolist() == [2, 1, 2]
    with pytest.raises(ValueError, match="rank 3 needs at least 3 UE antennas, and h_dl has 2"):
        load("etype2-pc4", UPA, rank=3).feedback(h)


def test_sample_without_a_precoder_has_zero_rank_and_cqi(data):
    h_ul = data.h_ul[:2] * np.array([0, 1])[:, None, None, None]
    result = load("pathcode-30").feedback(data.h_dl[:2], h_ul, snr_db=20)
    assert (result.rank.tolist(), (result.cqi > 0).tolist()) == ([0, 1], [False, True])


@pytest.mark.parametrize("rank", [0, 5, 1.5, "two", None, True])
def test_load_rejects_an_invalid_rank(rank):
    with pytest.raises(ValueError, match="the rank must be 1 to 4"):
        load("type1", rank=rank)


@pytest.mark.parametrize("snr_db", [-15, 5, 30])
@pytest.mark.parametrize("name", ["pursuit-84", "etype2-pc4"])
def test_rank_auto_reports_the_best_rank_of_each_sample_with_its_cqi(data, name, snr_db):
    h = 1e-6 * draw_gaussian(np.random.default_rng(0), *data.h_dl.shape) * np.abs(data.h_dl).max()
    h = h + data.h_dl
    fixed = [load(name, UPA, rank=rank).feedback(h, snr_db=snr_db) for rank in (1, 2, 3, 4)]
    codec = load(name, UPA, rank="auto")
    result = codec.feedback(h, snr_db=snr_db)
    rate, cqi = compute_rates_and_cqis(h, result.precoder, snr_db)
    best = np.max([compute_rates_and_cqis(h, each.precoder, snr_db)[0] for each in fixed], axis=0)
    np.testing.assert_allclose(rate, best, rtol=1e-3)
    np.testing.assert_array_equal(result.cqi, cqi)
    chosen_lengths = [fixed[rank - 1].lengths[n] for n, rank in enumerate(result.rank)]
    np.testing.assert_array_equal(result.lengths, np.add(chosen_lengths, 2))
    np.testing.assert_array_equal(codec.decode(result.payload), result.precoder)
    assert np.isnan(result.sgcs[result.rank == 1, 1:]).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_rank_and_cqi_rise_with_the_snr_and_ignore_the_scale(data, name):
    codec = load(name, UPA, rank="auto")
    low, high, scaled = (
        codec.feedback(data.h_dl * np.float32(scale), data.h_ul, snr_db=snr_db, check=False)
        for scale, snr_db in ((1, -25), (1, 20), (2.0**50, 20))
    )
    assert low.rank.mean() + 0.5 < high.rank.mean()
    assert low.cqi.mean() + 4 < high.cqi.mean()
    assert_feedback_equal(high, scaled, max_mismatches=1)
    with pytest.raises(ValueError, match="needs snr_db"):
        codec.feedback(data.h_dl, data.h_ul, check=False)


@pytest.mark.parametrize("name", FAMILIES)
def test_decode_accepts_arbitrary_bits_at_rank_auto(data, name):
    codec = load(name, UPA, rank="auto")
    bits = np.random.default_rng(0).integers(2, size=(40, codec.bits))
    norms = np.linalg.norm(codec.decode(np.packbits(bits, axis=1), data.h_ul), axis=2)
    np.testing.assert_allclose(norms[..., 0], 1, atol=1e-3)
    np.testing.assert_allclose(norms, norms.round(), atol=1e-3)


def test_codecs_pickle_and_work_in_a_process_pool(data):
    codecs = [load(name, UPA, rank=2, threads=1) for name in ("pathcode-84", "pursuit-60")]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        futures = [pool.submit(codec.feedback, data.h_dl, data.h_ul) for codec in codecs]
    for codec, future in zip(codecs, futures, strict=True):
        assert_feedback_equal(future.result(), codec.feedback(data.h_dl, data.h_ul))
        assert len(pickle.dumps(codec)) < 2000


@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize(
    "name", [name for name in list_shipped_names() if name.startswith("dual-imrunet-plus")]
)
def test_dual_imrunet_plus_beats_uplink_only_at_higher_ranks(name, rank):
    codec = load(name, rank=rank)
    pairs = florence(40, codec.cell)
    result = codec.feedback(pairs.h_dl, pairs.h_ul)
    baseline = load("uplink-only", codec.cell, rank=rank).feedback(pairs.h_dl, pairs.h_ul)
    assert np.nanmean(result.sgcs) > np.nanmean(baseline.sgcs) + 0.05
