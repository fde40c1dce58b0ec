"""The learned schemes whose networks work on normalised eigenvectors. See docs/learned.md."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from csilink.arrays import Array, Bytes, Complex, Ints, Real, normalise_gain
from csilink.channel.carrier import compute_carrier_map
from csilink.channel.cell import Cell
from csilink.codecs.learned.normalisation import Frame, NormalisationSettings, Normaliser
from csilink.codecs.learned.scheme import (
    LearnedScheme,
    Networks,
    list_array_incompatibilities,
    list_range_violations,
)
from csilink.codecs.scheme import Measurement, State

COLUMN_SPACINGS = 0.9, 1.2
ROW_SPACINGS = 0.9, 1.7
BANDWIDTHS = 0.5, 2.0
"""The ranges that training covers, each as a multiple of the value in the bundle's cell."""
CARRIER_RATIO_TOLERANCE = 0.06


class NormalisedFrontEnd(LearnedScheme):
    """A report is the normalisation's header, followed by the levels of the encoder's codeword.

    Attributes:
        normalisation: From the bundle, or from the model in training.
    """

    settings: ClassVar[Mapping[str, object]] = {"normalisation_version": 1}
    normalisation = NormalisationSettings()

    @cached_property
    def normaliser(self) -> Normaliser:
        """The normalisation for this cell, with the bundle's settings."""
        return Normaliser(self.cell, self.normalisation)

    @cached_property
    def _carrier_map(self) -> Complex:
        return compute_carrier_map(self.cell).astype(np.complex64)

    @classmethod
    def list_incompatibilities(cls, trained: Cell, cell: Cell) -> Iterator[str]:
        """Name each field of `cell` that is outside the ranges that training covers."""
        yield from list_array_incompatibilities(trained, cell, COLUMN_SPACINGS, ROW_SPACINGS)
        yield from list_range_violations(
            "subbands", cell.subbands, trained.subbands, trained.subbands
        )
        if cell.subbands == trained.subbands:
            low, high = (scale * np.ptp(trained.subband_hz) / 1e6 for scale in BANDWIDTHS)
            yield from list_range_violations(
                "the span of subband_hz in MHz", np.ptp(cell.subband_hz) / 1e6, low, high
            )
        if cls.uses_uplink:
            low = trained.uplink_scale - CARRIER_RATIO_TOLERANCE
            high = trained.uplink_scale + CARRIER_RATIO_TOLERANCE
            yield from list_range_violations("carrier_ratio", cell.uplink_scale, low, high)

    @override
    def bind_networks(self, name: str, networks: Networks) -> None:
        super().bind_networks(name, networks)
        self.normalisation = NormalisationSettings(**networks.manifest.settings["normalisation"])

    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        """Return the encoder's `downlink`, and the `header` that precedes its levels."""
        frame = self.normaliser.find_frame(w_dl)
        return {
            "downlink": self.normaliser.compute_encoder_input(w_dl, frame),
            "header": self.normaliser.build_header(frame),
        }

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        inputs = self.compute_encoder_input(measured.vectors[..., 0])
        levels = self.networks.graphs[0](inputs)[0]
        return self.networks.packer.pack(np.concatenate([inputs["header"], levels], axis=1))

    def sound(self, h_ul: Complex) -> State:
        """Resample the uplink to the downlink carrier, and compute its power in each beam."""
        rows = (normalise_gain(h_ul) @ self._carrier_map).conj()
        return {"rows": rows, "beam_power": self.normaliser.compute_beam_power(rows)}

    def compute_decoder_input(self, header: Ints, state: State) -> dict[str, Array]:
        """Return the BS's frame for `restore_precoder`, and the `decoder_inputs` in that frame."""
        normaliser = self.normaliser
        frame = normaliser.resolve_frame(header, state.get("beam_power"))
        inputs: dict[str, Array] = {"beam": frame.beam, "polarisation": frame.polarisation}
        if self.uses_uplink:
            inputs["uplink"] = normaliser.compute_uplink_magnitudes(state["rows"], frame)
            inputs["spectrum"] = normaliser.shift_beam_power(state["beam_power"], frame)
        return inputs

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        fields = self.networks.packer.unpack(payload)
        header_size = len(self.normaliser.header_fields)
        inputs = self.compute_decoder_input(fields[:, :header_size], state)
        inputs["levels"] = fields[:, header_size:]
        return self.restore_precoder(self.networks.graphs[1](inputs)[0], inputs)[..., None], {}

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        frame = Frame(beam=state["beam"], polarisation=state["polarisation"])
        return self.normaliser.restore_precoder(output, frame)


class ImRUNetPlusFrontEnd(NormalisedFrontEnd):
    """Dual-ImRUNet behind the normalisation: its decoder takes the uplink's magnitudes."""

    method = family = "dual-imrunet-plus"
    decoder_inputs = ("uplink", "spectrum")


class AutoencoderFrontEnd(NormalisedFrontEnd):
    """The normalisation without an uplink, so the header holds the whole beam index."""

    method = family = "autoencoder"
    uses_uplink = False
    decoder_inputs = ()
