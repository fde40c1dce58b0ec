"""The networks of `autoencoder`, which uses no uplink."""

from dataclasses import dataclass

from torch import nn

from csilink.lab.models.normalised.layers import build_dense_stack
from csilink.lab.models.normalised.model import NetworkShape
from csilink.lab.training.model import scale_weights


@dataclass(frozen=True)
class AutoencoderOptions:
    """The architecture of `autoencoder`."""

    levels: int = 4
    width: int = 256
    encoder_blocks: int = 2
    decoder_blocks: int = 3

    def build_networks(self, shape: NetworkShape) -> tuple[nn.Module, nn.Module]:
        """Return one rate's encoder and decoder."""
        size = shape.feature_count
        compress = build_dense_stack(size, shape.elements, self.width, self.encoder_blocks)
        expand = build_dense_stack(shape.elements, size, self.width, self.decoder_blocks)
        scale_weights(*expand[-1].parameters())
        unflatten = nn.Unflatten(1, (2 * shape.subbands, shape.ports))
        return nn.Sequential(nn.Flatten(), compress), nn.Sequential(expand, unflatten)
