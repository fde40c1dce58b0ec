"""Building `dual-imrunet-plus` or `autoencoder` from its options."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from csilink.channel.cell import Cell
from csilink.codecs.learned.normalisation import NormalisationSettings, Normaliser
from csilink.codecs.learned.normalised_schemes import AutoencoderFrontEnd, ImRUNetPlusFrontEnd
from csilink.errors import InvalidInputError
from csilink.lab.models.normalised.autoencoder import AutoencoderOptions
from csilink.lab.models.normalised.imrunet_plus import ImRUNetPlusOptions
from csilink.lab.models.normalised.model import NormalisedModel
from csilink.lab.training.overrides import Overrides, apply_overrides, reject_unknown_overrides

NORMALISED_METHODS = ImRUNetPlusFrontEnd.family, AutoencoderFrontEnd.family
DEFAULT_BITS = 62
_MIN_CODEWORD_BITS = 2
_POSITIVE_OPTIONS = "width", "feedforward_width"


def build_normalised_model(
    method: str, cell: Cell, rates: Sequence[int], overrides: Overrides
) -> NormalisedModel:
    """Build one of `NORMALISED_METHODS`. `overrides` may also name fields of the recipe."""
    rates = rates or [DEFAULT_BITS]
    uses_uplink = method == ImRUNetPlusFrontEnd.family
    options: ImRUNetPlusOptions | AutoencoderOptions
    options = ImRUNetPlusOptions() if uses_uplink else AutoencoderOptions()
    normalisation = NormalisationSettings()
    reject_unknown_overrides(overrides, normalisation, options, NormalisedModel.hyperparameters)
    options = apply_overrides(options, overrides)
    for name, value in asdict(options).items():
        minimum = 1 if name in _POSITIVE_OPTIONS else 0
        if value < minimum:
            raise InvalidInputError(f"{name} must be at least {minimum}, got {value}")
    normalisation = apply_overrides(normalisation, overrides)
    if uses_uplink and "beam_bits" not in overrides:
        beam_bits = choose_beam_bits(Normaliser(cell, normalisation), min(rates))
        normalisation = apply_overrides(normalisation, {"beam_bits": beam_bits})
    return NormalisedModel(
        cell,
        rates,
        front_end=ImRUNetPlusFrontEnd if uses_uplink else AutoencoderFrontEnd,
        build_networks=options.build_networks,
        normalisation=normalisation,
        levels=options.levels,
    )


def choose_beam_bits(normaliser: Normaliser, bits: int) -> int | None:
    """Send the whole beam index, unless that leaves the codeword under `_MIN_CODEWORD_BITS`."""
    beam_count, polarisation_count = normaliser.header_fields
    available_bits = bits - _MIN_CODEWORD_BITS - math.ceil(math.log2(polarisation_count))
    return None if available_bits >= math.log2(beam_count) else max(available_bits, 0)
