"""The schemes that serve a user's own networks, from `csilink train --model`.

A bundle's `method` names only the preprocessing, so a service needs none of the user's code.
"""

from collections.abc import Mapping
from typing import ClassVar, override

from csilink.arrays import Array, Complex, Real, unit
from csilink.codecs.imrunet.bce import apply_conventional_phase
from csilink.codecs.imrunet.schemes import (
    ImRUNetFrontEnd,
    TransNetFrontEnd,
    join_complex,
    split_complex,
)
from csilink.codecs.learned.normalised_schemes import AutoencoderFrontEnd, NormalisedFrontEnd
from csilink.codecs.learned.scheme import CUSTOM_FAMILY
from csilink.codecs.scheme import State


class RawFrontEnd(TransNetFrontEnd):
    """No preprocessing: eigenvectors over subbands and antennas, with a real first entry."""

    method = "custom-raw"
    family = CUSTOM_FAMILY
    is_over_delays = False

    @override
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        return {"downlink": split_complex(apply_conventional_phase(w_dl))}

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        return unit(join_complex(output))

    @override
    def compute_target(self, w_dl: Complex, state: State) -> Complex:
        return w_dl


class RawUplinkFrontEnd(RawFrontEnd):
    """No preprocessing of the downlink. The decoder takes the magnitudes of the uplink's 2D DFT."""

    method = "custom-raw-uplink"
    uses_uplink = True
    decoder_inputs: ClassVar[tuple[str, ...]] = ("uplink",)


class CustomPaperFrontEnd(ImRUNetFrontEnd):
    """BCE and IFA, as published."""

    method = "custom-paper"
    family = CUSTOM_FAMILY


class CustomNormalisedFrontEnd(AutoencoderFrontEnd):
    """The normalisation, without an uplink."""

    method = "custom-normalised"
    family = CUSTOM_FAMILY


class CustomNormalisedUplinkFrontEnd(NormalisedFrontEnd):
    """The normalisation, with the uplink's magnitudes around the reported beam."""

    method = "custom-normalised-uplink"
    family = CUSTOM_FAMILY
    decoder_inputs = ("uplink",)
