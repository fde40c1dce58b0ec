"""Normalisation: the preprocessing that removes a sample's beam, polarisation and phases.

Eigenvectors are `[sample, subband, bs_antenna]`. A feature matrix is `[sample, 2 * delay, beam]`:
the real parts of their normalised 2D DFT, then its imaginary parts. See docs/learned.md.
"""

from dataclasses import dataclass

import numpy as np

from csilink.arrays import Complex, Ints, Real, compute_phasor, unit
from csilink.channel.cell import Cell
from csilink.errors import InvalidInputError

MAIN_BIN_SCALE = 0.2
"""The main bin holds most of the energy and little information, so the encoder sees it smaller."""
_MAX_OVERSAMPLING = 8
_MAX_POLARISATION_BITS = 6
_GOLDEN_ANGLE_CYCLES = (3 - 5**0.5) / 2


@dataclass(frozen=True)
class NormalisationSettings:
    """The steps of the normalisation. A bundle stores them, and its fingerprint covers them.

    Attributes:
        oversampling: The beam grid's factor, on each axis that has more than one element.
        beam_bits: The header holds the beam index modulo 2 to this power. None sends all of it.
        polarisation_bits: The width of the polarisation rotation's index, with two polarisations.
        real_beam: Whether each subband is rotated so that the beam's gain is real and positive.
            Otherwise it keeps BCE's phase, and the strongest delay is shifted to zero, as by IFA.
        beam_residual: Whether the networks code the difference from the beam alone: the encoder's
            main bin is scaled by `MAIN_BIN_SCALE`, and the decoder's output is added to the beam.
    """

    oversampling: int = 4
    beam_bits: int | None = None
    polarisation_bits: int = 4
    real_beam: bool = True
    beam_residual: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.oversampling <= _MAX_OVERSAMPLING:
            raise InvalidInputError(
                f"oversampling must be 1 to {_MAX_OVERSAMPLING}, got {self.oversampling}"
            )
        if self.beam_bits is not None and self.beam_bits < 0:
            raise InvalidInputError(f"beam_bits must be at least 0, got {self.beam_bits}")
        if not 0 <= self.polarisation_bits <= _MAX_POLARISATION_BITS:
            raise InvalidInputError(
                f"polarisation_bits must be 0 to {_MAX_POLARISATION_BITS}, "
                f"got {self.polarisation_bits}"
            )


@dataclass(frozen=True)
class Frame:
    """Each sample's beam index and polarisation index, `[sample]`, which normalisation removes."""

    beam: Ints
    polarisation: Ints


class Normaliser:
    """Converts a cell's eigenvectors to feature matrices in a `Frame`, and back.

    Attributes:
        grid_shape: The oversampled beams, horizontal then vertical. A beam index runs over both.
        beam_period: The header holds the beam index modulo this.
        delay_dft: `[subband, delay]`, which takes a complex feature matrix back to subbands.
        output_offset: `[2 * delay, beam]`, which is added to the decoder's output.
    """

    def __init__(self, cell: Cell, settings: NormalisationSettings) -> None:
        self._cell = cell
        self._settings = settings
        self._element_count = cell.columns * cell.rows
        horizontal = _build_beam_grid(cell.columns, settings.oversampling)
        vertical = _build_beam_grid(cell.rows, settings.oversampling)
        self.grid_shape = horizontal.shape[1], vertical.shape[1]
        self._beams = np.kron(horizontal, vertical)
        self._beam_rows = self._beams.T.copy()
        beam_count = len(self._beam_rows)
        self.beam_period = beam_count
        if settings.beam_bits is not None and settings.beam_bits < beam_count.bit_length():
            self.beam_period = 2**settings.beam_bits
        self._rotations = _build_rotations(cell.polarisations, settings.polarisation_bits)

        self.delay_dft = _build_centred_dft(cell.subbands)
        self._element_dft = np.kron(_build_centred_dft(cell.columns), _build_centred_dft(cell.rows))
        # The features have a mean square of 1, before the main bin is scaled.
        self._delay_analysis = self.delay_dft.conj().T * (2 * cell.ports) ** 0.5
        self._element_synthesis = self._element_dft.conj().T.copy()
        self._main_delay = cell.subbands // 2
        self._main_beam = cell.columns // 2 * cell.rows + cell.rows // 2
        self.output_offset = np.zeros((2 * cell.subbands, cell.ports), np.float32)
        if settings.beam_residual:
            self.output_offset[self._main_delay, self._main_beam] = self.output_offset.size**0.5

    @property
    def header_fields(self) -> list[int]:
        """The number of values of each header field: the beam's, then the polarisation's."""
        return [self.beam_period, len(self._rotations)]

    def find_frame(self, w: Complex) -> Frame:
        """Find the strongest beam of the eigenvectors, and the polarisation nearest to its own."""
        beam = self.compute_beam_power(w).argmax(axis=1)
        if len(self._rotations) == 1:
            return Frame(beam=beam, polarisation=np.zeros_like(beam))
        gains = w.reshape(len(w), -1, self._element_count) @ self._beam_rows[beam, :, None]
        projections = gains.reshape(len(w), -1, 2) @ self._rotations[:, 0].T
        power = np.vecdot(projections.mT, projections.mT).real
        return Frame(beam=beam, polarisation=power.argmax(axis=1))

    def compute_beam_power(self, vectors: Complex) -> Real:
        """Sum the power of `[sample, ..., bs_antenna]` in each beam, as `[sample, beam]`."""
        rows = vectors.reshape(len(vectors), -1, self._element_count)
        covariance = rows.conj().swapaxes(1, 2) @ rows
        power: Real = np.vecdot(self._beam_rows, self._beam_rows @ covariance.swapaxes(1, 2)).real
        return power

    def build_header(self, frame: Frame) -> Ints:
        """Return the header's fields, `[sample, 2]`."""
        return np.stack([frame.beam % self.beam_period, frame.polarisation], axis=1)

    def resolve_frame(self, header: Ints, uplink_power: Real | None) -> Frame:
        """Return the BS's frame: of the beams that fit the header, the strongest on the uplink."""
        beam = header[:, 0]
        if uplink_power is not None and self.beam_period < uplink_power.shape[1]:
            residues = np.arange(uplink_power.shape[1]) % self.beam_period
            beam = np.where(residues == beam[:, None], uplink_power, -np.inf).argmax(axis=1)
        return Frame(beam=beam, polarisation=header[:, 1])

    def normalise(self, w: Complex, frame: Frame) -> Real:
        """Return the feature matrix of the eigenvectors, with its main bin not yet scaled."""
        cell = self._cell
        steered = w.reshape(len(w), -1, self._element_count) * self._beam_rows[frame.beam, None]
        beams = (steered @ self._element_dft).reshape(len(w), cell.subbands, cell.polarisations, -1)
        if len(self._rotations) > 1:
            beams = self._rotations[frame.polarisation, None] @ beams
        beams = beams.reshape(w.shape)
        gains = beams[:, :, self._main_beam]
        if self._settings.real_beam:
            phases = np.exp(-1j * np.angle(gains))
        else:
            delay = np.abs(gains @ self.delay_dft.conj()).argmax(axis=1)
            phases = self.delay_dft.T[delay].conj() * cell.subbands**0.5
        sparse = (self._delay_analysis * phases[:, None]) @ beams
        return np.concatenate([sparse.real, sparse.imag], axis=1)

    def compute_encoder_input(self, w: Complex, frame: Frame) -> Real:
        """Return the feature matrix as the encoder takes it."""
        features = self.normalise(w, frame)
        if self._settings.beam_residual:
            features[:, self._main_delay, self._main_beam] *= MAIN_BIN_SCALE
        return features

    def restore_precoder(self, output: Real, frame: Frame) -> Complex:
        """Convert the decoder's output to unit vectors, `[sample, subband, bs_antenna]`."""
        cell = self._cell
        features = output + self.output_offset
        beams = self.delay_dft @ (features[:, : cell.subbands] + 1j * features[:, cell.subbands :])
        if len(self._rotations) > 1:
            inverse = self._rotations[frame.polarisation, None].conj().swapaxes(2, 3)
            beams = inverse @ beams.reshape(len(beams), cell.subbands, 2, -1)
        steered = beams.reshape(len(beams), -1, self._element_count) @ self._element_synthesis
        w = steered * self._beam_rows[frame.beam, None].conj()
        return unit(w.reshape(len(w), cell.subbands, cell.ports))

    def compute_uplink_magnitudes(self, rows: Complex, frame: Frame) -> Real:
        """Return the uplink's magnitudes around the frame's beam, `[sample, delay, beam]`.

        They are those of each subband's covariance times the beam, which no subband's common phase
        changes. Both polarisations count as receive antennas, and get the same magnitudes.

        Args:
            rows: The conjugated uplink at the downlink carrier, `[sample, subband, ue_antenna,
                bs_antenna]`, at a mean power of 1.
        """
        steered = rows.reshape(*rows.shape[:2], -1, self._element_count)
        steered = steered * self._beam_rows[frame.beam, None, None]
        gains = steered.sum(axis=3)
        correlation = (gains.conj()[:, :, None] @ steered)[:, :, 0]
        magnitudes = np.abs(self._delay_analysis @ correlation @ self._element_dft)
        return np.tile(_scale_to_peak(magnitudes), self._cell.polarisations)

    def shift_beam_power(self, power: Real, frame: Frame) -> Real:
        """Shift `[sample, beam]` powers so that the frame's beam comes first, at a peak of 1."""
        columns, rows = self.grid_shape
        column, row = np.divmod(frame.beam[:, None, None], rows)
        index = (column + np.arange(columns)[:, None]) % columns * rows
        index = index + (row + np.arange(rows)) % rows
        shifted = np.take_along_axis(power, index.reshape(len(power), -1), axis=1)
        return _scale_to_peak(np.abs(shifted))


def _scale_to_peak(values: Real) -> Real:
    """Divide each sample by its largest value. A sample of zeros stays so."""
    peak = values.max(axis=tuple(range(1, values.ndim)), keepdims=True)
    scaled: Real = values / np.maximum(peak, np.finfo(np.float32).tiny)
    return scaled


def _build_steering(size: int, frequencies: Real) -> Complex:
    """Return `[element, frequency]` phasors, whose phase is zero at the middle of the elements."""
    return compute_phasor(-np.outer(np.arange(size) - (size - 1) / 2, frequencies))


def _build_beam_grid(size: int, oversampling: int) -> Complex:
    """Return the oversampled beams of one axis, `[element, beam]`, with broadside first."""
    beam_count = size * oversampling if size > 1 else 1
    return _build_steering(size, np.arange(beam_count) / beam_count)


def _build_centred_dft(size: int) -> Complex:
    """Return a unitary DFT matrix whose zero bin is column `size // 2`."""
    dft: Complex = _build_steering(size, (np.arange(size) - size // 2) / size) * size**-0.5
    return dft


def _build_rotations(polarisation_count: int, bits: int) -> Complex:
    """Return unitary matrices that each rotate one polarisation state to the first polarisation.

    The states are a Fibonacci lattice on the Poincaré sphere. The axes are `[state, 2, 2]`.
    """
    if polarisation_count == 1 or bits == 0:
        return np.eye(2, dtype=np.complex64)[None]
    index = np.arange(2**bits)
    second_power = (index + 0.5) / len(index)
    first = np.sqrt(1 - second_power)
    second = np.sqrt(second_power) * compute_phasor(index * _GOLDEN_ANGLE_CYCLES)
    matrices = np.array([[first, second.conj()], [-second, first]], np.complex64)
    return np.moveaxis(matrices, 2, 0).copy()
