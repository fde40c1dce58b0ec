"""What every shipped codec must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.checks import Status
from csilink.channel.sgcs import compute_sgcs
from csilink.channel.synthesis import florence
from csilink.codecs import list_shipped_names, load
from support import assert_feedback_equal, draw_gaussian

WEAKEST_CODEC = "transnet-6"
"""It scores far below the floors that hold for all others."""


@pytest.fixture(scope="module", params=list_shipped_names())
def codec(request):
    return load(request.param)


@cache
def draw_samples(cell):
    return florence(100, cell, seed=3)


@pytest.fixture(scope="module")
def data(codec):
    return draw_samples(codec.cell)


@pytest.fixture(scope="module")
def baseline(codec, data):
    """The feedback on the unmodified `data`."""
    return codec.feedback(data.h_dl, data.h_ul)


def test_feedback_equals_encode_then_decode_and_is_scored_against_the_svd(codec, data, baseline):
    payload = codec.encode(data.h_dl, pilots=codec.pilots(data.h_ul))
    assert (payload.dtype, payload.shape) == (np.uint8, (100, -(-codec.bits // 8)))
    precoder = codec.decode(
        np.frombuffer(payload.tobytes(), np.uint8).reshape(payload.shape), data.h_ul
    )
    assert precoder.shape == (100, 13, 32, 1)
    np.testing.assert_allclose(np.linalg.norm(precoder, axis=2), 1, atol=1e-5)
    np.testing.assert_array_equal(baseline.precoder, precoder)
    _, values, vectors = np.linalg.svd(data.h_dl.astype(complex))
    expected = np.mean(np.abs(vectors[:, :, :1] @ precoder) ** 2, (1, 2))
    # A lone direct path between dual-polarised arrays has no single leading vector.
    distinct = (values[..., 1] < 0.999 * values[..., 0]).all(axis=1)
    assert distinct.mean() > 0.9
    np.testing.assert_allclose(baseline.sgcs[distinct], expected[distinct], atol=1e-5)


def test_beamforming_gain_is_at_least_the_sgcs(codec, data, baseline):
    """The received power, as a fraction of its maximum, is at least the SGCS."""
    h = data.h_dl / np.linalg.norm(data.h_dl.astype(complex), 2, (2, 3), keepdims=True)
    gain = np.sum(np.abs(h @ baseline.precoder) ** 2, axis=2).mean(axis=1)
    assert (gain > baseline.sgcs - 1e-4).all()
    assert gain.mean() > (10 / codec.cell.ports if codec.name == WEAKEST_CODEC else 0.7)


def test_feedback_is_independent_of_the_batch(codec, data, baseline):
    singles = [codec.feedback(data.h_dl[i : i + 1], data.h_ul[i : i + 1]) for i in range(100)]
    names = ("payload", "lengths", "status", "precoder", "sgcs")
    joined = {name: np.concatenate([getattr(each, name) for each in singles]) for name in names}
    assert_feedback_equal(baseline, replace(baseline, **joined))


def test_feedback_is_independent_of_the_channel_scale(codec, data, baseline):
    """A power of two is exact. Any other scale rounds the input, which may break a tie."""

    def feed_back_scaled(peak, exact):
        def scale_channel(h):
            largest = np.abs(h).max(axis=(1, 2, 3), keepdims=True)
            return (
                h / (2 ** np.frexp(largest)[1].astype("f") if exact else largest) * np.float32(peak)
            )

        return codec.feedback(scale_channel(data.h_dl), scale_channel(data.h_ul))

    for peak in (2.0**-100, 2.0**100):
        assert_feedback_equal(baseline, feed_back_scaled(peak, exact=True))
    assert (
        np.count_nonzero(
            compute_sgcs(baseline.precoder, feed_back_scaled(1e6, exact=False).precoder) < 0.999
        )
        <= 1
    )


@pytest.mark.filterwarnings("error")
def test_feedback_flags_invalid_samples_and_serves_the_rest(codec, data, baseline):
    h_dl = data.h_dl.copy()
    h_ul = data.h_ul.copy()
    h_dl[1] = 0
    h_dl[2, 3, 1, 5] = np.nan
    h_dl[3, 12] = 0
    h_ul[40] = 0
    h_ul[99, 0, 0, 0] = complex(0, np.inf)
    result = codec.feedback(h_dl, h_ul)
    uplink = {40: Status.UPLINK_ZERO, 99: Status.UPLINK_NOT_FINITE} if codec.uses_uplink else {}
    assert {index: result.status[index] for index in np.flatnonzero(~result.ok)} == {
        1: Status.DOWNLINK_ZERO,
        2: Status.DOWNLINK_NOT_FINITE,
        3: Status.DOWNLINK_ZERO,
        **uplink,
    }
    assert not result.precoder[~result.ok].any()
    assert np.isnan(result.sgcs[~result.ok]).all()
    assert_feedback_equal(result.select_rows(result.ok), baseline.select_rows(result.ok))
    with pytest.raises(ValueError, match="sample 1 is invalid: downlink zero"):
        codec.encode(h_dl, pilots=codec.pilots(data.h_ul))
    if codec.uses_uplink:
        with pytest.raises(ValueError, match="sample 40 is invalid: uplink zero"):
            codec.decode(baseline.payload, h_ul)


def test_feedback_returns_unit_precoders_for_degenerate_valid_channels(codec):
    h = np.zeros((5, 13, 4, 32), np.complex64)
    h[0] = 1
    h[1, :, 3, 31] = 1j
    h[2, :, :, :4] = np.eye(4)
    h[3] = draw_gaussian(np.random.default_rng(0), 13, 4, 32)
    h[4] = (-1) ** np.arange(32)
    result = codec.feedback(h, h[:, :, ::-1])
    assert result.ok.all()
    np.testing.assert_allclose(np.linalg.norm(result.precoder, axis=2), 1, atol=1e-5)


def test_feedback_accepts_different_ue_antenna_counts_on_the_two_links(codec, data, baseline):
    reduced_sgcs = codec.feedback(data.h_dl[:, :, :2], data.h_ul[:, :, :1]).sgcs.mean()
    assert reduced_sgcs > 0.75 * baseline.sgcs.mean()
    assert reduced_sgcs > 0.5 or codec.name == WEAKEST_CODEC


def test_shape_errors_name_the_expected_and_the_actual_shape(codec, data):
    with pytest.raises(ValueError, match=r"\[sample, 13, 1 to 8, 32\].*got \[100, 13, 32, 4\]"):
        codec.encode(data.h_dl.swapaxes(2, 3))
    if codec.uses_uplink:
        with pytest.raises(ValueError, match="100 samples, but h_ul has 99"):
            codec.feedback(data.h_dl, data.h_ul[1:])
        with pytest.raises(ValueError, match=r"needs the uplink.*need no uplink: type1"):
            codec.feedback(data.h_dl)


def test_fingerprint_changes_with_the_cell(codec):
    other = load(codec.name, replace(codec.cell, carrier_ratio=1))
    assert other.fingerprint != codec.fingerprint == load(codec.name).fingerprint


def test_load_error_suggests_training_and_compatible_codecs():
    with pytest.raises(ValueError, match=r"dual-imrunet --cell panel8x2 .*Use .*pathcode-30"):
        load("dual-imrunet-6", cell="panel8x2")
    with pytest.raises(ValueError, match=r"0.8 to 1.1.*--method pathcode.*Use .*uplink-only"):
        load("pathcode-6", cell=Cell(downlink_hz=3.5e9))
    with pytest.raises(ValueError, match=r"choose from .*dual-imrunet-6"):
        load("dual-imrunet-7")
    with pytest.raises(ValueError, match="csilink train --method ubi-imcsinet --bits 26 "):
        load("ubi-imcsinet-26")


@pytest.mark.parametrize(
    "cell", [Cell(), Cell(rows=4, columns=4, polarisations=2, row_spacing=0.8)]
)
def test_uplink_only_steers_at_a_single_path(cell):
    direction = np.linspace(-0.8, 0.8, 9), np.linspace(0.2, -0.2, 9)
    h_dl, h_ul = (
        np.tile(
            cell.compute_steering_vectors(*direction, uplink=is_uplink)[:, None, None],
            (13, 1, cell.polarisations),
        )
        for is_uplink in (False, True)
    )
    assert load("uplink-only", cell).feedback(h_dl, h_ul).sgcs.min() > 0.98
