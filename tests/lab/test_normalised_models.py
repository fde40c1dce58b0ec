from dataclasses import replace

import numpy as np
import pytest
import torch

from csilink.channel.cell import Cell
from csilink.channel.layers import singular_vectors
from csilink.channel.paths import shipped_paths
from csilink.channel.sgcs import compute_sgcs
from csilink.channel.synthesis import florence
from csilink.codecs import load
from csilink.codecs.learned.bundle import ENCODER, WEIGHTS
from csilink.lab.models.methods import build_model
from csilink.lab.training.export import export_bundles, round_to_half
from csilink.lab.training.model import Scenario
from csilink.lab.training.sources import ChannelSource

UPA_CELL = Cell(columns=4, rows=3, polarisations=2, subband_hz=(-3e5, -1e5, 1e5, 3e5))


@pytest.mark.parametrize(
    "cell", [Cell(), replace(UPA_CELL, polarisations=1), replace(UPA_CELL, rows=2, polarisations=1)]
)
def test_each_augmented_batch_is_that_of_a_mirrored_or_conjugated_channel(cell):
    model = build_model("dual-imrunet-plus", cell, [24])
    data = florence(4, cell)

    def transform_link(h, axes, conjugate):
        grid = np.flip(h.reshape(*h.shape[:3], cell.columns, cell.rows), axes)
        return (np.flip(grid, (1, 3, 4)).conj() if conjugate else grid).reshape(h.shape)

    candidates = []
    for axes in [(), (3,), (4,), (3, 4)]:
        for conjugate in (False, True):
            links = {
                name: transform_link(getattr(data, name), axes, conjugate)
                for name in ("h_dl", "h_ul")
            }
            transformed = replace(data, **links)
            candidates.append(model.build_examples(transformed, transformed))

    def flatten(examples):
        groups = vars(examples).values()
        return torch.cat([tensor.flatten() for group in groups for tensor in group.values()])

    torch.manual_seed(0)
    matched = set()
    for _ in range(60):
        augmented = flatten(model.augment_batch(candidates[0]))
        errors = torch.stack([(flatten(each) - augmented).abs().max() for each in candidates])
        assert errors.min() < 0.02
        matched.add(int(errors.argmin()))
    assert len(matched) >= (8 if cell.rows > 1 else 4)


def test_augmentation_rotates_the_input_and_the_target_alike():
    model = build_model("autoencoder", UPA_CELL, [24], {"beam_residual": False})
    data = florence(8, UPA_CELL)
    examples = model.build_examples(data, data)
    augmented = model.augment_batch(examples)
    torch.testing.assert_close(
        model.compute_sgcs(augmented.ue["downlink"], augmented.target),
        torch.ones(8),
        atol=2e-3,
        rtol=0,
    )
    assert not torch.allclose(augmented.ue["downlink"], examples.ue["downlink"])


def test_a_scenario_selects_a_later_layer():
    source = ChannelSource([shipped_paths("validation")], "validation")

    def draw_downlink(layer):
        scenario = Scenario(UPA_CELL, layer=layer)
        ((true, _),) = source.draw_channels(8, np.random.default_rng(0), lambda _: scenario)
        return true.h_dl

    second_layer = singular_vectors(draw_downlink(0), 2)[0][..., 1:]
    np.testing.assert_allclose(
        compute_sgcs(second_layer, singular_vectors(draw_downlink(1), 1)[0]), 1, atol=1e-4
    )


@pytest.mark.parametrize(("bits", "expected"), [(6, [16, 1, 4]), (24, [128, 1, *[4] * 8, 2])])
def test_the_header_and_the_codeword_fill_the_payload(bits, expected):
    assert (
        build_model("dual-imrunet-plus", Cell(), [bits]).build_settings(bits)["fields"] == expected
    )


def test_a_bundle_serves_its_models_score_with_its_own_normalisation(tmp_path):
    torch.manual_seed(0)
    model = build_model("autoencoder", UPA_CELL, [30], {"oversampling": 2, "polarisation_bits": 2})
    round_to_half(model)
    data = florence(16, UPA_CELL)
    examples = model.build_examples(data, data)
    (bundle,) = export_bundles(model, examples, {})
    bundle.save(tmp_path)
    served = load(tmp_path).feedback(data.h_dl, check=False).sgcs[:, 0]
    np.testing.assert_allclose(served, model(30, examples).detach(), atol=1e-3)
    encoder_parameters, decoder_parameters = bundle.training["complexity"]["parameters"]
    assert len(bundle.files[ENCODER]) < 2.2 * encoder_parameters
    assert len(bundle.files[WEIGHTS]) < 2.2 * (encoder_parameters + decoder_parameters)


def test_enabling_the_bypassed_layers_does_not_change_the_score():
    bypassed = {"convolutions": False, "transformers": False}
    dense_model = build_model("dual-imrunet-plus", UPA_CELL, [30], bypassed)
    full_model = build_model("dual-imrunet-plus", UPA_CELL, [30])
    full_model.load_state_dict(dense_model.state_dict())
    data = florence(8, UPA_CELL)
    examples = dense_model.build_examples(data, data)
    torch.testing.assert_close(full_model.eval()(30, examples), dense_model.eval()(30, examples))
