"""Counting the weights and the operations that one report takes at the UE and at the BS."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from csilink.codecs.scheme import Complexity
from csilink.lab.training.examples import Examples
from csilink.lab.training.model import Model

_FLOPS_PER_OPERATION = 2
"""An operation is one multiply-accumulate."""


@dataclass(frozen=True, kw_only=True)
class CountedCall:
    """The output of one network, with the weights and the operations that it took."""

    output: Tensor
    parameter_count: int
    operation_count: int


class _ArgumentRecorder(TorchFunctionMode):
    """Records the `id` of every object that is passed to a torch function."""

    def __init__(self) -> None:
        super().__init__()
        self.argument_ids: set[int] = set()

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            self.argument_ids.update(map(id, value if isinstance(value, list) else [value]))
        return func(*args, **kwargs or {})


def measure_complexity(
    model: Model, bits: int, example: Examples, *, attention: bool = True
) -> Complexity:
    """Count the weights that this rate uses, and the multiply-accumulates of the first sample.

    Args:
        attention: False excludes the attention layers, as the paper's Table II does.
    """
    excluded_layers = []
    if not attention:
        excluded_layers = [
            module for module in model.modules() if isinstance(module, nn.MultiheadAttention)
        ]
    model.eval()
    sample = example[:1]
    ue = count_call(lambda: model.encode_levels(bits, sample.ue)[0], model, excluded_layers)
    bs = count_call(lambda: model.decode_levels(bits, ue.output, sample.bs), model, excluded_layers)
    return Complexity(
        parameters=(ue.parameter_count, bs.parameter_count),
        operations=(ue.operation_count, bs.operation_count),
    )


def count_call(
    call: Callable[[], Tensor], model: Model, excluded_layers: Sequence[nn.Module] = ()
) -> CountedCall:
    """Run `call`, and count the model's weights and the operations outside `excluded_layers`."""
    counter = FlopCounterMode(display=False)
    recorder = _ArgumentRecorder()
    flops_at_entry: list[int] = []
    flops_at_exit: list[int] = []

    def record_entry(*_: object) -> None:
        flops_at_entry.append(counter.get_total_flops())

    def record_exit(*_: object) -> None:
        flops_at_exit.append(counter.get_total_flops())

    hooks = [layer.register_forward_pre_hook(record_entry) for layer in excluded_layers]
    hooks += [layer.register_forward_hook(record_exit) for layer in excluded_layers]
    # The counter supports neither fused attention nor oneDNN's LSTM.
    with (
        counter,
        recorder,
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(False, None, None),
    ):
        output = call()
    for hook in hooks:
        hook.remove()
    flops = counter.get_total_flops() - (sum(flops_at_exit) - sum(flops_at_entry))
    excluded_ids = {id(weight) for layer in excluded_layers for weight in layer.parameters()}
    used_ids = recorder.argument_ids - excluded_ids
    used_weights = [weight for weight in model.parameters() if id(weight) in used_ids]
    return CountedCall(
        output=output,
        parameter_count=sum(weight.numel() for weight in used_weights),
        operation_count=flops // _FLOPS_PER_OPERATION,
    )
