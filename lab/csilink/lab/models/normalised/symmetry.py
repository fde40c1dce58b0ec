"""Augmentation: symmetries of the channel that act on normalised features, on any device."""

import torch
from torch import Tensor, nn

from csilink.channel.cell import Cell
from csilink.lab.training.examples import Examples


class Symmetries(nn.Module):
    """Mirrors the array's axes, conjugates the features and rotates the second polarisation.

    Conjugated features are those of the same paths with opposite phases.

    Args:
        grid_shape: The number of oversampled beams, horizontal then vertical.
    """

    beam_index: Tensor
    beam_sign: Tensor
    grid_index: Tensor

    def __init__(self, cell: Cell, grid_shape: tuple[int, int]) -> None:
        super().__init__()
        self._polarisation_count = cell.polarisations
        beams = torch.arange(cell.ports).reshape(cell.polarisations, cell.columns, cell.rows)
        grid = torch.arange(grid_shape[0] * grid_shape[1]).reshape(1, *grid_shape)
        beam_indices = [beams]
        beam_signs = [torch.ones(beams.shape)]
        grid_indices = [grid]
        for axis in (1, 2):
            is_even = beams.shape[axis] % 2 == 0
            # The zero bin is at size // 2. An even size also has a Nyquist bin, at index 0, which
            # is its own mirror image with the opposite sign.
            beam_indices += [each.flip(axis).roll(int(is_even), axis) for each in beam_indices]
            sign = torch.ones(beams.shape)
            if is_even:
                sign.select(axis, 0).neg_()
            beam_signs += [each * sign for each in beam_signs]
            grid_indices += [each.flip(axis).roll(1, axis) for each in grid_indices]
        self.register_buffer("beam_index", torch.stack(beam_indices).flatten(1), persistent=False)
        self.register_buffer("beam_sign", torch.stack(beam_signs).flatten(1), persistent=False)
        self.register_buffer("grid_index", torch.stack(grid_indices).flatten(1), persistent=False)

    def forward(self, batch: Examples) -> Examples:
        """Apply a random symmetry. The mirrors and the conjugation are common to the batch."""
        mirror = int(torch.randint(len(self.beam_index), ()))
        imaginary_sign = 1 - 2 * int(torch.randint(2, ()))
        beam_index = self.beam_index[mirror]
        angle = torch.zeros(len(batch), 1, self._polarisation_count, 1, device=beam_index.device)
        angle[:, :, 1:].uniform_(0, 2 * torch.pi)
        signs = self.beam_sign[mirror].reshape(self._polarisation_count, -1)
        cosine = (angle.cos() * signs).flatten(2)
        sine = (angle.sin() * signs).flatten(2)

        def transform(features: Tensor) -> Tensor:
            real, imaginary = features.index_select(2, beam_index).chunk(2, dim=1)
            rotated_real = torch.addcmul(real * cosine, imaginary, -imaginary_sign * sine)
            rotated_imaginary = torch.addcmul(real * sine, imaginary, imaginary_sign * cosine)
            return torch.cat([rotated_real, rotated_imaginary], dim=1)

        indices = {"uplink": beam_index, "spectrum": self.grid_index[mirror]}
        return Examples(
            ue={name: transform(features) for name, features in batch.ue.items()},
            bs={name: values.index_select(-1, indices[name]) for name, values in batch.bs.items()},
            target={name: transform(features) for name, features in batch.target.items()},
        )
