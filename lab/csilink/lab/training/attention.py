"""Attention in few ONNX operators, as a single sample's latency grows with a graph's node count."""

from copy import deepcopy
from typing import override

import torch
from torch import Tensor, nn


class _LeanAttention(nn.Module):
    """Computes what a batch-first `nn.MultiheadAttention` does without masks or dropout."""

    batch_first = True
    in_proj_bias = None
    """Keeps a transformer layer off its fused path, which would read the original's weights."""

    def __init__(self, original: nn.MultiheadAttention) -> None:
        super().__init__()
        head_count = original.num_heads
        head_width = original.head_dim
        # The heads are an axis of the weights, so the tokens need no reshaping.
        weights = original.in_proj_weight.detach().reshape(3, head_count, head_width, -1).mT.clone()
        biases = original.in_proj_bias.detach().reshape(3, head_count, 1, head_width)
        query_bias, _, value_bias = biases
        output_weight = original.out_proj.weight.detach().T.reshape(head_count, head_width, -1)
        self.query, self.key, self.value = map(nn.Parameter, weights.contiguous())
        self.query.data *= head_width**-0.5
        self.query_bias = nn.Parameter(query_bias * head_width**-0.5)
        self.out = nn.Parameter(output_weight.contiguous())
        # A key's bias cancels in the softmax, and a value's passes through it unchanged.
        output_bias = original.out_proj.bias.detach()
        self.bias = nn.Parameter(output_bias + (value_bias @ output_weight).sum(0))

    @override
    def forward(self, query: Tensor, key: Tensor, *_: Tensor, **__: object) -> tuple[Tensor, None]:
        tokens = query[:, None]
        memory = key[:, None]
        scores = (tokens @ self.query + self.query_bias) @ (memory @ self.key).mT
        heads = torch.softmax(scores, dim=-1) @ (memory @ self.value) @ self.out
        return heads.sum(dim=1) + self.bias, None


def copy_with_lean_attention[M: nn.Module](model: M) -> M:
    """Return a copy of the model that gives the same results with `_LeanAttention`."""
    copy = deepcopy(model)
    for parent in list(copy.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.MultiheadAttention):
                setattr(parent, name, _LeanAttention(child))
    return copy
