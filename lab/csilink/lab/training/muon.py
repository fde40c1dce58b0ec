"""The Muon optimiser: momentum, orthogonalised by a Newton-Schulz iteration.

`torch.optim.Muon` always iterates in bfloat16, which takes seconds a step on a CPU without it, and
its learning rate cannot change inside a CUDA graph.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor
from torch.optim import Optimizer

_MOMENTUM = 0.95
_ITERATIONS = 5
_POLYNOMIAL = 3.4445, -4.7750, 2.0315
"""The coefficients of x, x³ and x⁵, which drive each singular value x towards 1."""
_MIN_NORM = 1e-7
_ADAMW_RMS = 0.2
"""Updates have AdamW's typical RMS, so that both optimisers take one learning rate."""


class Muon(Optimizer):
    """Updates matrices, all of one shape in a batch. The group's `lr` may be a tensor.

    Args:
        dtype: The precision of the iteration.
    """

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__([{"params": matrices}], {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @override
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            directions = torch.stack([self._advance_momentum(matrix) for matrix in matrices])
            updates = _orthogonalise(directions.to(self._dtype)).float()
            updates *= _ADAMW_RMS * max(shape) ** 0.5
            updates.add_(torch.stack(matrices), alpha=group["weight_decay"]).mul_(group["lr"])
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.sub_(update)

    def _advance_momentum(self, matrix: Tensor) -> Tensor:
        """Add the matrix's gradient to its momentum, and return the Nesterov direction."""
        assert matrix.grad is not None
        state = self.state[matrix]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(matrix)
        state["momentum_buffer"].lerp_(matrix.grad, 1 - _MOMENTUM)
        return matrix.grad.lerp(state["momentum_buffer"], _MOMENTUM)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Approximate the polar factor of each of `[matrix, row, column]`."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    norms: Tensor = torch.linalg.matrix_norm(matrices, keepdim=True)
    result = matrices / norms.clamp(min=_MIN_NORM)
    for _ in range(_ITERATIONS):
        gram = result @ result.mT
        higher_terms = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, higher_terms, result, beta=linear)
    return result
