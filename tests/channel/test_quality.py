"""Rate and CQI, against an explicit MMSE filter and against Sionna's coded link."""

import numpy as np
import pytest

from csilink.arrays import normalise_gain
from csilink.channel.cell import PRESETS
from csilink.channel.quality import compute_mutual_information, link_quality, mmse_sinr
from csilink.channel.synthesis import florence
from csilink.codecs import load


def draw_rayleigh(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j] / 2**0.5


@pytest.mark.parametrize(("antennas", "layers"), [(1, 1), (4, 1), (4, 3), (2, 4)])
def test_mmse_sinr_matches_an_explicit_mmse_filter(antennas, layers):
    effective = draw_rayleigh(5, 3, antennas, layers)
    snr_db = np.linspace(-20, 30, 5)
    g = effective * np.sqrt(10 ** (snr_db / 10) / layers)[:, None, None, None]
    filters = np.linalg.solve(g @ g.conj().swapaxes(2, 3) + np.eye(antennas), g)
    power = np.abs(filters.conj().swapaxes(2, 3) @ g) ** 2
    signal = np.einsum("nsll->nsl", power)
    sinr = signal / (power.sum(axis=3) - signal + np.sum(np.abs(filters) ** 2, axis=2))
    np.testing.assert_allclose(mmse_sinr(effective, snr_db), sinr, rtol=1e-6)
    rate, _ = link_quality(effective, snr_db)
    np.testing.assert_allclose(rate, np.log2(1 + sinr).sum(axis=(1, 2)) / 3, rtol=1e-6)


@pytest.mark.parametrize("bits", [2, 4, 6, 8])
def test_mutual_information_stays_below_capacity_and_saturates_at_the_modulation_order(bits):
    sinr = 10 ** (np.arange(-20, 60.0) / 10)
    information = compute_mutual_information(sinr[:, None, None], bits)
    assert (np.diff(information) >= 0).all()
    assert (information < np.log2(1 + sinr)).all()
    assert information[-1] == pytest.approx(bits)


def test_mutual_information_of_qpsk_is_one_bit_at_its_rate_one_half_limit():
    assert compute_mutual_information(np.full((1, 1, 1), 10**0.0187), 2) == pytest.approx(
        1, abs=2e-3
    )


def test_link_quality_gives_every_cqi_in_order_as_snr_rises():
    snr_db = np.arange(-15, 35, 0.25)
    _, cqi = link_quality(np.tile(draw_rayleigh(1, 13, 4, 2), (len(snr_db), 1, 1, 1)), snr_db)
    assert (np.diff(cqi) >= 0).all()
    assert set(cqi) == set(range(16))


def test_link_quality_gives_a_zero_layer_no_rate_at_any_snr():
    effective = np.zeros((3, 1, 2, 2), np.complex64)
    effective[:, :, 0, 0] = 1
    snr_db = np.array([-200, 10, 200.0])
    rate, _ = link_quality(effective, snr_db)
    np.testing.assert_allclose(rate, np.log2(1 + 10 ** (snr_db / 10) / 2), atol=1e-9)


@pytest.mark.soak
def test_reported_cqi_meets_the_bler_target_and_two_steps_higher_does_not():
    """Florence's channels behind eType II at each rank, at SNRs that are even in decibels."""
    pytest.importorskip("sionna.phy").config.seed = 0
    from csilink.lab.coded_link import block_errors

    rng = np.random.default_rng(0)
    h = normalise_gain(florence(5000, PRESETS["panel8x2"]).h_dl)
    links = []
    for rank in (1, 2, 3, 4):
        snr_db = rng.uniform(-28, 12 * rank, len(h))
        result = load("etype2-pc4", "panel8x2", rank=rank).feedback(h, snr_db=snr_db)
        links.append((h @ result.precoder, snr_db, result.cqi))

    def measure_bler(reported, sent, blocks):
        block_error_flags = []
        for effective, snr_db, cqi in links:
            indices = np.flatnonzero(cqi == reported)[:blocks]
            block_error_flags += [*block_errors(effective[indices], snr_db[indices], sent)]
        assert len(block_error_flags) >= blocks
        return np.mean(block_error_flags).round(3).item()

    bler = [measure_bler(cqi, cqi, 40) for cqi in range(1, 16)]
    bler_two_steps_higher = [measure_bler(cqi, cqi + 2, 10) for cqi in range(1, 14)]
    print(f"Block errors at CQI 1 to 15: {bler}\nTwo steps higher: {bler_two_steps_higher}")
    assert max(bler) <= 0.15
    assert min(bler_two_steps_higher) > 0.1


@pytest.mark.parametrize("snr_db", [60, 120, 200])
def test_link_quality_is_finite_for_a_rank_deficient_channel_at_high_snr(snr_db):
    rate, _ = link_quality(
        draw_rayleigh(50, 13, 4, 1) @ draw_rayleigh(50, 13, 1, 4), np.full(50, snr_db)
    )
    assert (rate > 0).all()
    assert (rate < 4 * np.log2(10) * (snr_db + 20) / 10).all()


@pytest.mark.parametrize(
    ("name", "cell"), [("pathcode-24", "ula32"), ("fetype2-p8-pc3", "panel8x2")]
)
def test_auto_rank_beats_fixed_ranks_when_the_precoder_depends_on_the_uplink(name, cell):
    data = florence(60, PRESETS[cell])
    snr_db = np.full(60, 20.0)
    fixed = [load(name, cell, rank=rank).feedback(data.h_dl, data.h_ul) for rank in (1, 2, 3, 4)]
    adaptive = load(name, cell, rank="auto").feedback(data.h_dl, data.h_ul, snr_db=snr_db)
    h = normalise_gain(data.h_dl)
    ok = fixed[3].ok
    rate, cqi = np.zeros((2, 60))
    for rank in set(adaptive.rank):
        has_rank = adaptive.rank == rank
        rate[has_rank], cqi[has_rank] = link_quality(
            (h @ adaptive.precoder)[has_rank, ..., :rank], snr_db[has_rank]
        )
    assert rate[ok].mean() > max(
        link_quality(h @ result.precoder, snr_db)[0][ok].mean() for result in fixed
    )
    assert np.mean(adaptive.cqi > cqi) < 0.2
