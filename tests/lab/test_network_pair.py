"""A user's own networks behind each preprocessing, and the checks on them."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from csilink.channel.cell import Cell
from csilink.channel.paths import SHIPPED_DIRECTORY, Paths
from csilink.channel.synthesis import florence
from csilink.codecs.families import LEARNED_METHODS
from csilink.codecs.imrunet.bce import enhance_correlation
from csilink.codecs.learned.normalised_schemes import NormalisedFrontEnd
from csilink.lab.models.methods import build_custom_model
from csilink.lab.models.network_pair import NetworkPair
from csilink.lab.models.pair_model import select_front_end
from csilink.lab.training.plan import Budget
from csilink.lab.training.trainer import train_model
from support import invoke_cli

CELL = Cell(columns=8, subband_hz=(-3e5, -1e5, 1e5, 3e5))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class LinearPair:
    def __init__(self, subbands, ports, elements):
        size = 2 * subbands * ports
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(size, elements))
        self.decoder = nn.Sequential(nn.Linear(elements, size), nn.Unflatten(1, (-1, ports)))


class UplinkPair(LinearPair):
    uses_uplink = True

    def __init__(self, subbands, ports, elements):
        super().__init__(subbands, ports, elements)
        self.decoder = Function(lambda code, ul: torch.cat([ul, ul * code[:, :1, None]], dim=1))


def build_model(kind, preprocessing="none", rates=(12,), **overrides):
    pair = NetworkPair(kind, overrides)
    return build_custom_model(pair, select_front_end(preprocessing, pair), CELL, rates)


def replace_network(name, network):
    """Return a `LinearPair` class with another encoder or decoder."""

    class ChangedPair(LinearPair):
        def __init__(self, subbands, ports, elements):
            super().__init__(subbands, ports, elements)
            setattr(self, name, network)

    return ChangedPair


@pytest.mark.parametrize("kind", [LinearPair, UplinkPair])
@pytest.mark.parametrize("preprocessing", ["none", "paper", "normalisation"])
def test_model_sgcs_equals_that_of_the_schemes_precoder(preprocessing, kind):
    model = build_model(kind, preprocessing).eval()
    data = florence(16, CELL)
    examples = model.build_examples(data, data)
    with torch.no_grad():
        output = model.decode_levels(12, model.encode_levels(12, examples.ue)[0], examples.bs)
        expected = model(12, examples).numpy()
    scheme = model.front_end(CELL)
    w = enhance_correlation(data.h_dl)
    state = scheme.sound(data.h_ul) if scheme.uses_uplink else {}
    if isinstance(scheme, NormalisedFrontEnd):
        state = scheme.compute_decoder_input(scheme.compute_encoder_input(w)["header"], state)
    precoder = scheme.restore_precoder(output.numpy(), state)
    np.testing.assert_allclose((np.abs(np.vecdot(precoder, w)) ** 2).mean(1), expected, atol=2e-3)
    assert model.front_end in LEARNED_METHODS
    assert scheme.uses_uplink == (kind is UplinkPair or preprocessing == "paper")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (nn.ReLU, r"ReLU must take \(subbands, ports, elements\)"),
        (replace_network("decoder", None), "decoder must be a torch.nn.Module, got NoneType"),
        (replace_network("encoder", nn.Linear(5, 6)), r"must take downlink \[sample, 8, 8\]"),
        (replace_network("encoder", nn.Flatten()), r"\[4, 6\] .* got torch.float32 \[4, 64\]"),
        (replace_network("decoder", Function(lambda x: (x,))), "got tuple"),
        (replace_network("encoder", Function(lambda x: x[:, :1, :6].squeeze())), r"\[1, 6\]"),
        (replace_network("encoder", Function(lambda x: x[:, 0, :6].softmax(0))), "batch_first"),
    ],
)
def test_build_custom_model_rejects_networks_that_break_the_interface(kind, message):
    with pytest.raises(ValueError, match=message):
        build_model(kind)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 8}, "an option must be one of levels, .* got 'width'"),
        ({"levels": 1}, "levels must be 2 to 256, got 1"),
        ({"rates": (6, 12)}, "bits must be one rate"),
        ({"rates": (0,)}, "bits must be 1 to 1024"),
    ],
)
def test_build_custom_model_rejects_an_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        build_model(LinearPair, **options)


@pytest.mark.soak
def test_train_model_rejects_an_encoder_that_does_not_export_before_it_trains(tmp_path):
    eigenvalues = Function(lambda x: torch.linalg.eigvalsh(x @ x.mT)[:, :6])
    build = partial(build_model, replace_network("encoder", eigenvalues), validation_pairs=8)
    paths = Paths.load(SHIPPED_DIRECTORY / "training.npz")[::100]
    with pytest.raises(ValueError, match="the encoder must export to ONNX for any number"):
        train_model(build, [paths], Budget(samples=128), 0, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preprocessing=paper"], "--preprocessing needs --model"),
        (["--model=mine.py:Mine", "--method=transnet"], "--method cannot be combined"),
        (["--model=missing.py:Mine"], "missing.py does not exist"),
    ],
)
def test_train_command_rejects_conflicting_or_missing_models(tmp_path, arguments, message):
    assert message in invoke_cli(
        "train", *arguments, "--threads=1", "--out", tmp_path, expect_success=False
    )
