"""pathcode's torch models, their training data and their layouts."""

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np
import onnx
import pytest
import torch

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.paths import SHIPPED_DIRECTORY, Paths
from csilink.channel.synthesis import florence, synthesise
from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.learned.bundle import Bundle
from csilink.lab.models.methods import build_model
from csilink.lab.models.pathcode.domain_randomization import draw_scenario
from csilink.lab.models.pathcode.layouts import BITS, build_layouts
from csilink.lab.models.pathcode.model import count_network_bits
from csilink.lab.training import trainer
from csilink.lab.training.export import load_weights
from csilink.lab.training.plan import Budget
from csilink.lab.training.scattering import draw_random_clusters


def load_shipped_model(name):
    bundle = Bundle.load(SHIPPED_BUNDLES / name)
    model = build_model("pathcode", bundle.cell, [])
    load_weights(model, bundle)
    return model


@pytest.mark.parametrize("name", ["pathcode-6", "pathcode-30"])
def test_model_sgcs_equals_the_served_sgcs_at_each_rate(name):
    model = load_shipped_model(name)
    data = florence(200, model.cell)
    examples = model.build_validation_examples(data, data)
    for bits in model.rates:
        with torch.no_grad():
            torch_sgcs = model(bits, examples).numpy()
        served_sgcs = load(f"pathcode-{bits}").feedback(data.h_dl, data.h_ul).sgcs[:, 0]
        assert np.count_nonzero(np.abs(torch_sgcs - served_sgcs) > 1e-3) <= 2


def test_upa_augment_batch_preserves_the_mean_sgcs():
    """A wrong sign in a symmetry would pair inputs with targets that they do not describe."""
    model = load_shipped_model("pathcode-30")
    data = florence(300, PRESETS["panel8x2"])
    examples = model.build_examples(data, data)
    torch.manual_seed(0)
    with torch.no_grad():
        original_sgcs = model(84, examples).mean()
        for _ in range(8):
            augmented_sgcs = model(84, model.augment_batch(examples.map(torch.clone))).mean()
            assert abs(augmented_sgcs - original_sgcs) < 0.015


@pytest.mark.parametrize("bits", [6, 12, 24, 48])
def test_encoder_has_fewer_parameters_than_the_decoder_as_declared(bits):
    def count_parameters(network):
        graph = onnx.load(SHIPPED_BUNDLES / f"pathcode-{bits}" / f"{network}.onnx").graph
        return sum(np.prod(tensor.dims) for tensor in graph.initializer)

    assert 1000 < count_parameters("encoder") < min(250_000, count_parameters("decoder"))
    declared = load(f"pathcode-{bits}").scheme.complexity.parameters
    assert declared == pytest.approx(
        [count_parameters("encoder"), count_parameters("decoder")], rel=0.03
    )


def test_draw_scenario_covers_every_condition():
    rng = np.random.default_rng(0)
    scenarios = [draw_scenario(Cell(), rng) for _ in range(500)]
    snr_db = [scenario.conditions.uplink_snr_db for scenario in scenarios]
    assert min(snr_db) < 1 < 29 < max(snr_db)
    for name in vars(scenarios[0].conditions):
        assert any(getattr(scenario.conditions, name) for scenario in scenarios), name
    assert {scenario.cell.subbands for scenario in scenarios} == set(range(4, 20))
    assert {scenario.ue_antennas[0] for scenario in scenarios} == set(range(1, 9))
    spacings = [scenario.cell.column_spacing for scenario in scenarios]
    assert 0.45 <= min(spacings) < 0.46 < 0.59 < max(spacings) <= 0.6
    assert 0 < max(len(scenario.unsounded) / scenario.cell.subbands for scenario in scenarios) < 1
    upa_cells = [draw_scenario(PRESETS["panel8x2"], rng).cell for _ in range(50)]
    get_row_geometry = attrgetter("row_spacing", "port_elements", "tilt_deg")
    assert get_row_geometry(PRESETS["tr38843-32"]) in map(get_row_geometry, upa_cells)


def test_draw_random_clusters_is_richer_than_ray_tracing_with_a_site_per_link():
    paths = draw_random_clusters(200)
    clustered = synthesise(paths, Cell(), 200, np.random.default_rng(0))
    ray_traced = florence(200, Cell())
    type1_sgcs = [load("type1").feedback(data.h_dl).sgcs.mean() for data in (clustered, ray_traced)]
    assert 0.5 < type1_sgcs[0] < type1_sgcs[1] - 0.1
    assert len(paths.select_split("validation")) == 10
    assert len(set(paths.site)) == 200


@pytest.mark.parametrize(
    ("cell", "rates"),
    [(Cell(columns=16), [7]), (Cell(rows=2, columns=2, polarisations=2), [20])],
)
@pytest.mark.soak
def test_train_model_on_another_array_beats_the_zero_bit_codec(tmp_path, cell, rates):
    model = build_model("pathcode", cell, rates)
    model.hyperparameters = replace(model.hyperparameters, batch=64, pairs_a_round=1024)
    paths = Paths.load(SHIPPED_DIRECTORY / "training.npz")[::50]
    bundles = trainer.train_model(
        lambda: model, [paths], Budget(samples=6400), 0, tmp_path / "mine"
    )
    data = florence(200, cell)
    zero_bit_sgcs = load("uplink-only", cell).feedback(data.h_dl, data.h_ul).sgcs.mean()
    assert [bundle.bits for bundle in bundles.values()] == rates
    for directory in bundles:
        assert load(directory).feedback(data.h_dl, data.h_ul).sgcs.mean() > zero_bit_sgcs + 0.02


def test_build_model_rejects_a_rate_without_a_layout():
    with pytest.raises(ValueError, match=r"bits must be 6 to 64 .* got \[5\]"):
        build_model("pathcode", Cell(), [5])


@pytest.mark.parametrize("bits", BITS)
def test_build_layouts_fills_the_bits_of_each_rate(bits):
    report_count = sum(
        math.prod(math.prod(slot[:4]) for slot in layout) for layout in build_layouts(bits)
    )
    assert 0.8 < report_count / 2 ** count_network_bits(bits) <= 1
