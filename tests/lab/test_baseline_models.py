"""The architectures of `csinet` and `subband-transformer`."""

import numpy as np
import pytest
import torch
from torch import nn

from csilink.channel.cell import Cell
from csilink.channel.synthesis import florence
from csilink.codecs import load
from csilink.lab.models.csinet import CsiNet
from csilink.lab.models.methods import build_model
from csilink.lab.models.subband_transformer import SubbandTransformer
from csilink.lab.training.export import export_bundles

CELL = Cell(columns=8, subband_hz=(-3e5, -1e5, 1e5, 3e5))
SMALL_TRANSFORMER = {"width": 32, "blocks": 1, "heads": 2}


def test_csinet_has_the_published_layers():
    pair = CsiNet(subbands=32, ports=32, elements=512)
    layers = [*pair.encoder.modules(), *pair.decoder.modules()]
    channels = [layer.out_channels for layer in layers if isinstance(layer, nn.Conv2d)]
    assert channels == [2, 8, 16, 2, 8, 16, 2, 2]
    dense_shapes = [tuple(layer.weight.shape) for layer in layers if isinstance(layer, nn.Linear)]
    assert dense_shapes == [(512, 2048), (2048, 512)]


def test_subband_transformer_has_one_token_for_each_subband():
    backbone = SubbandTransformer(4, 8, 6, **SMALL_TRANSFORMER).encoder[0]
    matrix = torch.randn(3, 8, 8)
    order = torch.tensor([2, 0, 3, 1])
    rows = torch.cat([order, order + 4])
    assert not torch.allclose(backbone(matrix[:, rows]), backbone(matrix)[:, rows], atol=1e-3)
    backbone.position_codes.zero_()
    torch.testing.assert_close(backbone(matrix[:, rows]), backbone(matrix)[:, rows])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"heads": 5}, "width must be a multiple of heads"), ({"blocks": 0}, "blocks must be an")],
)
def test_build_model_rejects_an_invalid_transformer_size(options, message):
    with pytest.raises(ValueError, match=message):
        build_model("subband-transformer", CELL, [12], options)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("method", "options"), [("csinet", {}), ("subband-transformer", SMALL_TRANSFORMER)]
)
def test_bundle_serves_the_models_sgcs_without_an_uplink(tmp_path, method, options):
    torch.manual_seed(0)
    model = build_model(method, CELL, [12], options)
    data = florence(16, CELL)
    examples = model.build_examples(data, data)
    (bundle,) = export_bundles(model, examples, {})
    bundle.save(tmp_path)
    served_sgcs = load(tmp_path).feedback(data.h_dl, check=False).sgcs[:, 0]
    np.testing.assert_allclose(served_sgcs, model(12, examples).detach(), atol=1e-3)
