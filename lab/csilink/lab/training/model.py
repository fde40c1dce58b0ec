"""The interface between a learned codec's torch model and the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn

from csilink.arrays import Array, Complex
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions
from csilink.codecs.imrunet.bce import enhance_correlation
from csilink.codecs.learned.bundle import Bundle
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.codecs.scheme import State
from csilink.errors import InvalidInputError
from csilink.lab.training.examples import Examples, NamedTensors


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of the training loop, which a manifest stores as `recipe`.

    A round draws `pairs_a_round` samples, trains on `passes` times as many, and then validates and
    writes a checkpoint.

    Attributes:
        decay_share: The last fraction of the budget, over which the learning rate falls to zero.
        muon: Whether the wide matrices take Muon. All other weights take AdamW.
        fresh_pairs: False keeps the first round's samples for all rounds.
        unquantized_share: The first fraction of the budget, which bypasses the quantizer.
        rounds_kept: The number of latest rounds whose samples it trains on.
    """

    batch: int
    learning_rate: float
    pairs_a_round: int
    passes: int
    weight_decay: float = 0.01
    decay_share: float = 0.6
    muon: bool = True
    fresh_pairs: bool = True
    unquantized_share: float = 0.0
    validation_pairs: int = 4096
    rounds_kept: int = 1

    def __post_init__(self) -> None:
        for name in ("batch", "pairs_a_round", "passes", "validation_pairs", "rounds_kept"):
            if getattr(self, name) < 1:
                raise InvalidInputError(f"{name} must be at least 1, got {getattr(self, name)}")
        for name in ("learning_rate", "decay_share"):
            if not 0 < getattr(self, name) <= 1:
                raise InvalidInputError(f"{name} must be in (0, 1], got {getattr(self, name)}")
        for name in ("weight_decay", "unquantized_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise InvalidInputError(f"{name} must be in [0, 1], got {getattr(self, name)}")
        if self.pairs_a_round < self.batch:
            raise InvalidInputError(
                f"pairs_a_round must be at least the batch, {self.batch}, got {self.pairs_a_round}"
            )


@dataclass(frozen=True)
class Scenario:
    """The cell and the conditions in which a chunk of training samples is drawn.

    Attributes:
        ue_antennas: On the downlink, and on the uplink.
        unsounded: The indices of the subbands in which the uplink has zeros.
        layer: The index of the downlink's layer that is coded.
    """

    cell: Cell
    conditions: Conditions = DEFAULT_CONDITIONS
    ue_antennas: tuple[int, int] = (4, 4)
    unsounded: tuple[int, ...] = ()
    layer: int = 0


class Model(nn.Module):
    """One set of weights, which serves each of `rates` bits.

    Attributes:
        front_end: The scheme that serves its bundles, and that preprocesses its examples.
        earlier_front_ends: The schemes of earlier designs, whose weights `adapt_weights` converts.
        gpu_hyperparameters: If set, they replace `hyperparameters` on a GPU.
        conditions: Those of validation, and by default of training.
        capturable: Whether `compute_loss` is the same sequence of kernels for every batch, and
            never waits for the device, so that a CUDA graph can replay it.
        half_precision: Whether its bundles store the matrices in half precision.
        overrides: The options that the user set, which a bundle records.
        user_class: The name and the code digest of the user's networks, if it has any. Those are
            run as written: without bfloat16, channels-last tensors or lean attention.
    """

    front_end: type[LearnedScheme]
    earlier_front_ends: ClassVar[tuple[type[LearnedScheme], ...]] = ()
    hyperparameters: Hyperparameters
    gpu_hyperparameters: Hyperparameters | None = None
    conditions = DEFAULT_CONDITIONS
    capturable = False
    half_precision = False
    overrides: Mapping[str, object] = {}
    user_class: Mapping[str, str] | None = None

    def __init__(self, cell: Cell, rates: Sequence[int]) -> None:
        super().__init__()
        self.cell = cell
        self.rates = tuple(rates)

    def draw_scenario(self, rng: np.random.Generator) -> Scenario:
        """Return the scenario of the next chunk of training samples."""
        return Scenario(cell=self.cell, conditions=self.conditions)

    def build_settings(self, bits: int) -> dict[str, Any]:
        """Return the manifest's settings for this rate, which say how to pack its levels."""
        raise NotImplementedError

    def encode_levels(self, bits: int, ue: NamedTensors) -> tuple[Tensor, ...]:
        """Run the encoder as it is served: return `[sample, field]`, and any further outputs."""
        raise NotImplementedError

    def decode_levels(self, bits: int, levels: Tensor, bs: NamedTensors) -> Tensor:
        """Run the decoder as it is served: return the output that `restore_precoder` takes."""
        raise NotImplementedError

    def compute_loss(self, bits: int, examples: Examples, *, quantized: bool = True) -> Tensor:
        """Return a batch's differentiable loss, as a scalar."""
        raise NotImplementedError

    def compute_targets(
        self, scheme: LearnedScheme, w_dl: Complex, ue: Mapping[str, Array], bs: State
    ) -> Mapping[str, Array]:
        """Return the true eigenvectors as `compute_sgcs` takes them, in the decoder's frame."""
        raise NotImplementedError

    def compute_sgcs(self, output: Tensor, target: NamedTensors) -> Tensor:
        """Return each sample's SGCS for the decoder's output."""
        raise NotImplementedError

    def adapt_weights(self, stored: NamedTensors, bundle: Bundle) -> NamedTensors:
        """Return the weights of a bundle's run under this model's names, for fine-tuning."""
        return stored

    def augment_batch(self, batch: Examples) -> Examples:
        """Return the batch under a random symmetry of the channel. It may modify `batch`."""
        return batch

    def build_examples(self, true: Dataset, estimated: Dataset) -> Examples:
        """Preprocess channels as the services do: inputs from `estimated`, targets from `true`."""
        scheme = self.front_end(estimated.cell)
        w_estimated = enhance_correlation(estimated.h_dl)
        w_true = w_estimated if true is estimated else enhance_correlation(true.h_dl)
        ue = scheme.compute_encoder_input(w_estimated)
        bs: State = {}
        if scheme.uses_uplink and estimated.h_ul is not None:
            bs = scheme.sound(estimated.h_ul)
        return Examples(
            ue=_convert_to_tensors(ue),
            bs=_convert_to_tensors({name: bs[name] for name in scheme.decoder_inputs}),
            target=_convert_to_tensors(self.compute_targets(scheme, w_true, ue, bs)),
        )

    def build_validation_examples(self, true: Dataset, estimated: Dataset) -> Examples:
        """Return `build_examples`, with any further targets that only `forward` needs."""
        return self.build_examples(true, estimated)

    @override
    def forward(self, bits: int, examples: Examples) -> Tensor:
        """Return each example's SGCS, as a user of the bundle gets it."""
        levels, *_ = self.encode_levels(bits, examples.ue)
        return self.compute_sgcs(self.decode_levels(bits, levels, examples.bs), examples.target)


def _convert_to_tensors(arrays: Mapping[str, Array]) -> NamedTensors:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def compute_mean_sgcs(precoder: Tensor, target: Tensor) -> Tensor:
    """Return each sample's SGCS (eq. 2) for `[sample, subband, port]`, against unit vectors."""
    overlap = torch.view_as_real((precoder * target.conj()).sum(-1)).square().sum(-1)
    return (overlap / torch.view_as_real(precoder).square().sum((-1, -2))).mean(1)


@torch.no_grad()
def scale_weights(*parameters: Tensor | None, factor: float = 0.1) -> None:
    """Scale initial weights in place, so that a branch adds little at first."""
    for parameter in parameters:
        if parameter is not None:
            parameter.mul_(factor)
