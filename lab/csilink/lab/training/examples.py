"""Training examples: the networks' inputs, and the targets that they are scored against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

type NamedTensors = dict[str, Tensor]


@dataclass(frozen=True)
class Examples:
    """Tensors that each start with `[sample]`. An encoder takes only `ue`, a decoder only `bs`."""

    ue: NamedTensors
    bs: NamedTensors
    target: NamedTensors

    def __len__(self) -> int:
        return len(next(iter(self.ue.values())))

    def __getitem__(self, samples: Tensor | slice) -> Examples:
        return self.map(lambda tensor: tensor[samples])

    def __setitem__(self, samples: slice, other: Examples) -> None:
        self.map(lambda destination, source: destination[samples].copy_(source), other)

    def map(self, function: Callable[..., Any], *others: Examples) -> Examples:
        """Apply `function` to each tensor, followed by the tensors of that name in `others`."""

        def map_group(*groups: NamedTensors) -> NamedTensors:
            return {name: function(*(group[name] for group in groups)) for name in groups[0]}

        return Examples(
            ue=map_group(self.ue, *(other.ue for other in others)),
            bs=map_group(self.bs, *(other.bs for other in others)),
            target=map_group(self.target, *(other.target for other in others)),
        )

    @staticmethod
    def concatenate(chunks: Sequence[Examples]) -> Examples:
        """Join the chunks along the sample axis."""
        return chunks[0].map(lambda *tensors: torch.cat(tensors), *chunks[1:])
