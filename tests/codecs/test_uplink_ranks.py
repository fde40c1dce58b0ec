"""At ranks 2 to 4, no codec that uses the uplink may score below the zero-bit codec."""

from functools import cache

import numpy as np
import pytest

from csilink.channel.cell import PRESETS
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from csilink.codecs.catalog import ZERO_BIT_CODEC, Catalog

CATALOG = Catalog()
SAMPLE_COUNT = 64


@cache
def draw_validation_data(preset):
    rng = np.random.default_rng(0)
    return synthesise(shipped_paths("validation"), PRESETS[preset], SAMPLE_COUNT, rng)


def compute_mean_sgcs(name, data, rank, uplink_antennas=4):
    h_ul = data.h_ul[:, :, :uplink_antennas]
    result = CATALOG.get_codec(name, data.cell, rank).feedback(data.h_dl, h_ul, check=False)
    return result.sgcs[result.ok].mean()


@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize("preset", ["ula32", "panel8x2"])
def test_each_uplink_codec_beats_the_zero_bit_codec(preset, rank):
    data = draw_validation_data(preset)
    scores = {
        name: compute_mean_sgcs(name, data, rank)
        for name in CATALOG.list_compatible_names(data.cell, rank)
        if CATALOG.get_codec(name, data.cell, rank).uses_uplink
    }
    assert len(scores) > 3
    assert min(scores, key=scores.get) == ZERO_BIT_CODEC, scores


def test_dual_imrunet_beats_the_zero_bit_codec_with_fewer_uplink_antennas_than_layers():
    data = draw_validation_data("ula32")
    zero_bit_sgcs = compute_mean_sgcs(ZERO_BIT_CODEC, data, rank=4, uplink_antennas=2)
    assert compute_mean_sgcs("dual-imrunet-6", data, rank=4, uplink_antennas=2) > zero_bit_sgcs


def test_a_rank_1_sounding_of_dual_imrunet_serves_rank_2():
    data = draw_validation_data("ula32")
    codec = load("dual-imrunet-6", rank=2)
    sounding = load("dual-imrunet-6").sound(data.h_ul)
    expected = codec.feedback(data.h_dl, data.h_ul, check=False).precoder
    np.testing.assert_array_equal(codec.report(data.h_dl, sounding, check=False).precoder, expected)
