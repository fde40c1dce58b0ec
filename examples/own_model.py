"""Your own encoder and decoder, which csilink trains and exports. See docs/own-codec.md.

csilink train --model examples/own_model.py:MyModel --bits 18 --minutes 1 --out bundles/mine
csilink evaluate --codec bundles/mine --codec type1
csilink serve --bundles bundles
"""

import torch
from torch import Tensor, nn


def build_mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Return a perceptron with two hidden layers of `width` units."""
    hidden = nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Decoder(nn.Module):
    """Maps a codeword and the uplink's magnitudes to `[sample, 2 * subbands, ports]`."""

    def __init__(self, subbands: int, ports: int, elements: int, width: int) -> None:
        super().__init__()
        self.mlp = build_mlp(elements + subbands * ports, width, 2 * subbands * ports)
        self.unflatten = nn.Unflatten(1, (2 * subbands, ports))

    def forward(self, codeword: Tensor, uplink: Tensor) -> Tensor:
        """Decode `codeword[sample, elements]`, given `uplink[sample, subbands, ports]`."""
        return self.unflatten(self.mlp(torch.cat([codeword, uplink.flatten(1)], dim=1)))


class MyModel:
    """The encoder maps `[sample, 2 * subbands, ports]` to a codeword, `[sample, elements]`."""

    uses_uplink = True

    def __init__(self, subbands: int, ports: int, elements: int, width: int = 128) -> None:
        self.encoder = nn.Sequential(nn.Flatten(), build_mlp(2 * subbands * ports, width, elements))
        self.decoder = Decoder(subbands, ports, elements, width)
