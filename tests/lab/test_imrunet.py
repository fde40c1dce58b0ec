"""The paper's torch model, against the served_sgcs codec and Table II."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from csilink.channel.cell import Cell
from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.learned.bundle import Bundle
from csilink.codecs.payload import Packer
from csilink.lab.models.imrunet.eager_baseline import EagerBaseline
from csilink.lab.models.imrunet.model import ImRUNetModel
from csilink.lab.training.export import load_weights
from support import assert_feedback_equal

BUNDLE = Bundle.load(SHIPPED_BUNDLES / "dual-imrunet-6")


def test_feedback_matches_the_eager_baseline(pairs):
    result = load("dual-imrunet-6").feedback(pairs.h_dl, pairs.h_ul)
    baseline = EagerBaseline(BUNDLE)
    levels = baseline.encode(pairs.h_dl.copy())
    precoder = baseline.decode(levels, pairs.h_ul.copy())
    expected = replace(result, payload=Packer([64], 6).pack(levels.numpy()), precoder=precoder)
    assert_feedback_equal(result, expected, max_mismatches=2)


def test_model_sgcs_equals_the_served_sgcs(pairs):
    model = ImRUNetModel(Cell(), 6)
    load_weights(model, BUNDLE)
    with torch.no_grad():
        torch_sgcs = model(6, model.build_examples(pairs, pairs)).numpy()
    served_sgcs = load("dual-imrunet-6").feedback(pairs.h_dl, pairs.h_ul).sgcs[:, 0]
    assert np.count_nonzero(np.abs(torch_sgcs - served_sgcs) > 1e-4) <= 1


@pytest.mark.parametrize(("bits", "expected"), [(6, 111_105), (24, 116_100), (156, 152_730)])
def test_transformer_parameter_count_equals_transnets_in_table_ii(bits, expected):
    """The table excludes the attention projections."""
    excluded_layers = ("attn", "blocks", "merge")
    parameters = ImRUNetModel(Cell(), bits).named_parameters()
    counted = [
        weight for name, weight in parameters if not any(layer in name for layer in excluded_layers)
    ]
    assert sum(weight.numel() for weight in counted) == expected
