"""Arrays of other libraries, and IQ storage formats, are read with their values."""

import ml_dtypes
import numpy as np
import pytest
import torch

from csilink.array_conversion import to_numpy
from csilink.channel.cell import Cell
from csilink.channel.layout import as_channel

PARTS = np.random.default_rng(0).integers(-100, 100, (2, 13, 4, 32, 2)).astype(np.float32)
"""Integers, which every format here holds exactly."""
CHANNEL = PARTS.view(np.complex64)[..., 0]
CONVERSIONS = {
    "gradient": lambda h: h.requires_grad_(),
    "lazy conjugate": lambda h: h.conj().resolve_conj().conj(),
    "lazy negation": lambda h: (h.real, h.conj().resolve_conj().conj().imag),
    "list": lambda h: list(h.requires_grad_()),
    "sparse": lambda h: h.to_sparse(),
    "complex32": lambda h: h.chalf(),
    "bfloat16": lambda h: torch.view_as_real(h).bfloat16(),
    "pair with a gradient": lambda h: (h.requires_grad_().real, h.imag),
}


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", CONVERSIONS)
def test_torch_tensor_is_read(name):
    tensor = CONVERSIONS[name](torch.from_numpy(CHANNEL))
    np.testing.assert_array_equal(as_channel(tensor, Cell(), "h_dl"), CHANNEL)


@pytest.mark.parametrize(
    "values",
    [
        PARTS.astype(ml_dtypes.bfloat16),
        PARTS.astype(np.int8),
        PARTS.astype(">i2").view([("I", ">i2"), ("Q", ">i2")])[..., 0],
        PARTS[..., ::-1].astype("f2").copy().view([("im", "f2"), ("re", "f2")])[..., 0],
    ],
)
def test_iq_format_is_read(values):
    np.testing.assert_array_equal(as_channel(values, Cell(), "h_dl"), CHANNEL)


def test_other_dtypes_are_kept_without_a_copy():
    assert to_numpy(CHANNEL, "h_dl") is CHANNEL
    assert to_numpy(torch.tensor([True, False]), "lost").dtype == bool
    assert to_numpy(torch.tensor([200], dtype=torch.uint8), "payload").dtype == np.uint8
    assert to_numpy(2.5, "snr_db") == 2.5


@pytest.mark.parametrize("values", [[[1, 2], [3]], torch.empty(2, device="meta")])
def test_unreadable_value_names_its_parameter(values):
    with pytest.raises(ValueError, match="snr_db must be an array"):
        to_numpy(values, "snr_db")


def test_to_numpy_rejects_masked_entries():
    with pytest.raises(ValueError, match="h_dl must have no masked entries"):
        to_numpy(np.ma.masked_equal([1, 2], 2), "h_dl")
    assert to_numpy(np.ma.masked_equal([1, 2], 3), "h_dl").tolist() == [1, 2]
