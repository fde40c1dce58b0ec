"""Exporting a torch model as bundles, and loading a bundle's weights back into it."""

import logging
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from typing import Any, override

import numpy as np
import onnx_ir
import safetensors.torch
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from csilink.codecs.graph import Graph
from csilink.codecs.learned.bundle import DECODER, ENCODER, WEIGHTS, Bundle
from csilink.errors import InvalidInputError
from csilink.lab.training.attention import copy_with_lean_attention
from csilink.lab.training.complexity import measure_complexity
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Model

_MIN_HALF_SIZE = 1024
"""Smaller tensors stay in single precision, as halving them saves almost nothing."""
_TRACED_SAMPLE_COUNT = 3
"""The exporter would fix a sample axis of length 1."""
_OPSET_VERSION = 20


class _ExportedNetwork(nn.Module):
    """A model's encoder or decoder, as a module that takes its named inputs in order."""

    def __init__(
        self, model: Model, function: Callable[[NamedTensors], Any], input_names: Iterable[str]
    ) -> None:
        super().__init__()
        self.model = model
        self._function = function
        self._input_names = list(input_names)

    @override
    def forward(self, inputs: list[Tensor]) -> Any:
        return self._function(dict(zip(self._input_names, inputs, strict=True)))


def export_graph(
    model: Model, function: Callable[[NamedTensors], Any], inputs: NamedTensors
) -> bytes:
    """Export a function of the model to ONNX. Each of its `inputs` starts with `[sample]`."""
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _ExportedNetwork(model, function, inputs).eval(),
            ([tensor[:_TRACED_SAMPLE_COUNT].cpu().clone() for tensor in inputs.values()],),
            input_names=list(inputs),
            dynamic_shapes=([{0: "sample"} for _ in inputs],),
            opset_version=_OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    # The exporter's metadata holds stack traces, with paths on the machine that trained.
    ClearMetadataAndDocStringPass()(program.model)
    if model.half_precision:
        _store_as_half(program.model.graph)
    return bytes(program.model_proto.SerializeToString())


def _store_as_half(graph: onnx_ir.Graph) -> None:
    """Store each large initializer that half precision holds exactly so, behind a Cast.

    ONNX Runtime folds the casts when it loads the graph, and computes in single precision.
    """
    for name, value in list(graph.initializers.items()):
        assert value.const_value is not None
        single = value.const_value.numpy()
        if single.dtype != np.float32 or single.size < _MIN_HALF_SIZE:
            continue
        half = single.astype(np.float16)
        if np.array_equal(half, single):
            stored = onnx_ir.val(f"{name}.half", const_value=onnx_ir.tensor(half))
            cast = onnx_ir.node("Cast", [stored], {"to": onnx_ir.DataType.FLOAT})
            graph.register_initializer(stored)
            graph.insert_before(graph[0], cast)
            value.replace_all_uses_with(cast.outputs[0])
            del graph.initializers[name]


@torch.no_grad()
def round_to_half(model: Model) -> None:
    """Round the large weights in place to values that half precision holds."""
    for weight in model.parameters():
        if weight.numel() >= _MIN_HALF_SIZE:
            weight.copy_(weight.half())


def copy_to_cpu(tensors: NamedTensors) -> NamedTensors:
    """Return row-major copies on the CPU, as safetensors requires."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def check_export(
    model: Model, function: Callable[[NamedTensors], Any], inputs: NamedTensors, name: str
) -> None:
    """Raise `InvalidInputError` unless the network `name` exports, and then runs on one sample."""
    try:
        graph = Graph(export_graph(model, function, inputs))
        graph({input_name: tensor[:1].cpu().numpy() for input_name, tensor in inputs.items()})
    except Exception as error:  # torch and ONNX Runtime have no narrower base class in common.
        raise InvalidInputError(
            f"the {name} must export to ONNX for any number of samples, got: {error}"
        ) from error


def check_exports(model: Model, example: Examples) -> None:
    """Export both networks of the first rate on trial, so that a run cannot fail at its end."""
    model = deepcopy(model).cpu().eval()
    bits = model.rates[0]
    example = example[:_TRACED_SAMPLE_COUNT].map(Tensor.cpu)
    decoder_inputs = {"levels": model.encode_levels(bits, example.ue)[0]} | example.bs
    check_export(model, partial(model.encode_levels, bits), example.ue, "encoder")
    check_export(model, partial(_decode, model, bits), decoder_inputs, "decoder")


def export_bundles(model: Model, example: Examples, training: dict[str, Any]) -> list[Bundle]:
    """Return one bundle for each rate. The first also holds the torch weights of all rates.

    Args:
        example: Some of `model.build_examples`, for their shapes.
        training: The record of the run, for the manifests.
    """
    model.cpu().eval()
    example = example[:_TRACED_SAMPLE_COUNT].map(Tensor.cpu)
    lean_model = model if model.user_class else copy_with_lean_attention(model)
    bundles: list[Bundle] = []
    for bits in model.rates:
        decoder_inputs = {"levels": model.encode_levels(bits, example.ue)[0]} | example.bs
        files = {
            ENCODER: export_graph(lean_model, partial(lean_model.encode_levels, bits), example.ue),
            DECODER: export_graph(lean_model, partial(_decode, lean_model, bits), decoder_inputs),
        }
        if not bundles:
            files[WEIGHTS] = _serialise_weights(model)
        bundle = Bundle(
            method=model.front_end.method,
            bits=bits,
            cell=model.cell,
            settings={"preprocessing": model.front_end.settings} | model.build_settings(bits),
            training=training | {"complexity": asdict(measure_complexity(model, bits, example))},
            files=files,
        )
        bundles.append(bundle)
    return bundles


def _decode(model: Model, bits: int, inputs: NamedTensors) -> Tensor:
    return model.decode_levels(bits, inputs["levels"], inputs)


def _serialise_weights(model: Model) -> bytes:
    weights = copy_to_cpu(model.state_dict())
    if model.half_precision:
        weights |= {
            name: weight.half()
            for name, weight in weights.items()
            if weight.numel() >= _MIN_HALF_SIZE
        }
    return safetensors.torch.save(weights)


def load_weights(model: Model, bundle: Bundle) -> None:
    """Load the bundle's weights into the model, and put it in evaluation mode."""
    model.load_state_dict(safetensors.torch.load(bundle.files[WEIGHTS]))
    model.eval()
