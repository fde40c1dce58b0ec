"""pathcode's preprocessing on a UPA, where the UE and the BS each use their spatial covariance.

A UPA's beams are too wide to tell paths apart, but a few spatial vectors hold nearly all of a
channel's power, and the downlink and the uplink share them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from csilink.arrays import Array, Complex, Ints, Mask, Real, compute_phasor, unit
from csilink.channel.band import compute_band_positions
from csilink.channel.carrier import compute_carrier_map
from csilink.channel.cell import Cell
from csilink.codecs.imrunet.bce import enhance_correlation
from csilink.codecs.pathcode.scheme import Pathcode, compute_band_features
from csilink.codecs.scheme import State

KNOT_COUNT = 13
"""The number of points across the band at which the networks work, whatever the subbands."""
VECTOR_COUNT = 4
POLARISATION_STATE_COUNT = 24
LAG_COUNT = 8


@dataclass(frozen=True)
class _Subspace:
    """The spatial covariance of a batch of channels, in the basis of modes.

    Attributes:
        centre: `[sample, 2]`, the mean phase step along columns and along rows, in cycles. Modes
            are steered at it. This is IFA by centroid, which is continuous, unlike a peak.
        root: `[sample, mode, mode]`, the square root of the covariance.
        vectors: `[sample, mode, vector]`, close to its leading eigenvectors, but without their
            discontinuities in order and sign.
    """

    centre: Real
    root: Real
    vectors: Real


class UpaFrontEnd(Pathcode):
    """Computes the networks' inputs on a UPA, and the precoder from the decoder's output.

    Both are in a basis of *modes*, the discrete Legendre polynomials, in which a steering vector is
    real. A *frame* is that basis steered at a channel's centre.

    Attributes:
        rotations: `[state, polarisation, polarisation]`, each polarisation state's rotation.
        column_parity: Each mode's sign when the columns are mirrored.
        to_subbands: `[subband, knot]`, linear interpolation.
    """

    method = "pathcode-panel-2"
    settings: ClassVar[Mapping[str, object]] = {
        "knots": KNOT_COUNT,
        "vectors": VECTOR_COUNT,
        "polarisation_states": POLARISATION_STATE_COUNT,
    }
    decoder_inputs = "coherence", "sounded", "root", "vectors", "centre", "setting"

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.elements = cell.rows * cell.columns
        column, row = np.divmod(np.arange(self.elements), cell.rows)
        # A cell is far wider than it is tall, so the horizontal modes come first.
        order = np.argsort(column + 3.5 * row, kind="stable")
        self._modes = np.kron(
            _build_legendre_basis(cell.columns), _build_legendre_basis(cell.rows)
        )[:, order]
        self.column_parity = 1 - 2 * (column[order] % 2)
        self._offsets = np.stack([column - column.mean(), row - row.mean()])
        self.rotations = (
            _build_rotations() if cell.polarisations == 2 else np.ones((1, 1, 1), np.complex64)
        )
        band = compute_band_positions(cell)
        knots = np.linspace(band[0], band[-1], KNOT_COUNT)
        self.to_subbands = _build_interpolation(knots, band)
        self._to_knots = _build_interpolation(band, knots)
        row_spacing_feature = np.log2(cell.row_spacing / 0.5) / 2 if cell.rows > 1 else 0
        self._setting = np.array(
            [
                *compute_band_features(cell),
                row_spacing_feature,
                5 * np.log(cell.column_spacing / 0.5),
            ]
        )

    @cached_property
    def _carrier_map(self) -> Complex:
        return compute_carrier_map(self.cell, rows=False)

    @override
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        """Return the subspace, the `polarisation` state, and the `weights` of its vectors.

        The weights are `[sample, knot, polarisation, vector, (re, im)]`.
        """
        w = w_dl.conj()
        # Rotate each subband towards the wideband vector, so that the weights vary smoothly.
        subband_weights = np.linalg.eigh(w.astype(np.complex128) @ w.conj().swapaxes(1, 2))[1][
            ..., -1
        ]
        w = w * compute_phasor(-np.angle(subband_weights) / (2 * np.pi))[..., None]
        wideband = self._split_polarisations(
            np.abs(subband_weights)[:, None].astype(np.float32) @ w
        )
        state = np.linalg.norm(self.rotations[:, 0] @ wideband[:, 0], axis=-1).argmax(axis=1)

        subspace = self._estimate_subspace(w)
        modes = self.project_onto_modes(
            self._to_knots @ w, state, self._build_frame(subspace.centre)
        )
        weights = modes @ subspace.vectors[:, None]
        phase_correction = compute_phasor(-np.angle(weights[:, :, 0, 0].sum(axis=1)) / (2 * np.pi))
        weights = np.ascontiguousarray(
            weights * phase_correction[:, None, None, None], np.complex64
        )
        parts = weights[..., None].view(np.float32)
        common_inputs = self._build_common_inputs(subspace, subspace.centre)
        return {"weights": parts, "polarisation": state, **common_inputs}

    @override
    def sound(self, h_ul: Complex) -> State:
        """Return the uplink's subspace, its `frame` on the downlink, and statistics of the band.

        Those are the `coherence` of the channel and of its eigenvector, and the `sounded` fraction.
        """
        h = h_ul @ self._carrier_map
        is_sounded = np.asarray(h_ul.any(axis=(2, 3)))
        subspace = self._estimate_subspace(h)
        centre = self._map_centre_to_downlink(subspace.centre)
        lags = [self._compute_coherence(each, is_sounded) for each in (h, enhance_correlation(h))]
        return self._build_common_inputs(subspace, centre) | {
            "coherence": np.concatenate(lags, axis=1, dtype=np.float32),
            "sounded": is_sounded.mean(axis=1, keepdims=True, dtype=np.float32),
            "frame": self._build_frame(centre),
        }

    def _map_centre_to_downlink(self, centre: Real) -> Real:
        """Scale the centre's vertical phase step from the uplink's carrier to the downlink's.

        No single matrix resamples rows that are over half a wavelength apart. So this takes the
        grating lobe nearest to the ports' tilt.
        """
        cell = self.cell
        tilt = -np.sin(np.radians(cell.tilt_deg)) * cell.row_spacing * cell.uplink_scale
        vertical = centre[:, 1]
        if cell.rows > 1:
            vertical = vertical - np.rint(vertical - tilt)
        return np.stack([centre[:, 0], vertical / cell.uplink_scale], axis=1)

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        """Map `output[sample, knot, polarisation, mode, (re, im)]` to subbands and ports.

        The report's first level is its polarisation state.
        """
        modes = np.ascontiguousarray(output).view(np.complex64)
        w = modes.reshape(len(output), -1, self.elements) @ state["frame"].swapaxes(1, 2)
        inverse_rotations = self.rotations[state["levels"][:, 0]].conj().swapaxes(1, 2)
        knots = inverse_rotations[:, None] @ w.reshape(len(w), KNOT_COUNT, -1, self.elements)
        return unit(self.to_subbands @ knots.reshape(len(w), KNOT_COUNT, -1).conj())

    def _build_frame(self, centre: Real) -> Complex:
        """Return the modes steered at `centre`, as `[sample, element, mode]`."""
        return compute_phasor(centre @ self._offsets)[..., None] * self._modes

    def project_onto_modes(self, w: Complex, state: Ints, frame: Complex) -> Complex:
        """Return `w` as `[sample, subband, polarisation, mode]`, stronger polarisation first."""
        return self.rotations[state][:, None] @ self._split_polarisations(w) @ frame[:, None].conj()

    def _split_polarisations(self, w: Complex) -> Complex:
        return w.reshape(*w.shape[:2], -1, self.elements)

    def _estimate_subspace(self, h: Complex) -> _Subspace:
        """Return the subspace of `h`, pooled over subbands, UE antennas and polarisations."""
        rows = h.reshape(len(h), -1, self.elements).astype(np.complex128, copy=False)
        covariance = rows.swapaxes(1, 2) @ rows.conj()
        covariance /= covariance.trace(axis1=1, axis2=2).real[:, None, None]
        grid = covariance.reshape(len(h), *[self.cell.columns, self.cell.rows] * 2)
        steps = [
            np.einsum("ncrcr->n", grid[:, 1:, :, :-1]),
            np.einsum("ncrcr->n", grid[:, :, 1:, :, :-1]),
        ]
        centre = np.angle(np.stack(steps, axis=1)) / (2 * np.pi)
        frame = self._build_frame(centre)
        # Taking the real part is forward-backward averaging.
        real = (frame.conj().swapaxes(1, 2) @ covariance @ frame).real
        values, axes = np.linalg.eigh(real)
        root = axes * np.sqrt(values.clip(0))[:, None] @ axes.swapaxes(1, 2)
        # The ridge keeps rounding from choosing the vectors that a lone path leaves free.
        vectors, triangle = np.linalg.qr((real + 1e-4 * np.eye(self.elements))[..., :VECTOR_COUNT])
        vectors *= np.copysign(1, triangle.diagonal(axis1=1, axis2=2))[:, None]
        return _Subspace(centre=centre, root=root, vectors=vectors.astype(np.float32))

    def _compute_coherence(self, h: Complex, is_sounded: Mask) -> Real:
        """Return the mean overlap of sounded subbands 1 to `LAG_COUNT` knots apart.

        A lag without such a pair gets the mean of all pairs.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            flat = unit(h.reshape(*h.shape[:2], -1))
        flat[~is_sounded] = 0
        pairs = (
            np.abs(flat @ flat.conj().swapaxes(1, 2)) ** 2,
            is_sounded[:, None] & is_sounded[..., None],
        )
        overlap, count = (each.reshape(len(h), 1, -1) @ self._lag_weights for each in pairs)
        overall_mean = pairs[0].sum(axis=(1, 2)) / pairs[1].sum(axis=(1, 2))
        means: Real = np.where(
            count > 1e-3, overlap / count.clip(1e-3), overall_mean[:, None, None]
        )
        return means[:, 0]

    @cached_property
    def _lag_weights(self) -> Real:
        """The weight of each pair of subbands in each lag, as `[subband * subband, lag]`."""
        knots = self._to_knots
        lags = [(knots[:-lag].T @ knots[lag:]).ravel() for lag in range(1, LAG_COUNT + 1)]
        return np.stack(lags, axis=1)

    def _build_common_inputs(self, subspace: _Subspace, centre: Real) -> dict[str, Array]:
        """Return both networks' common inputs. `setting` is the band's size and the spacings."""
        setting = np.tile(self._setting, (len(centre), 1))
        inputs = {
            "root": subspace.root,
            "vectors": subspace.vectors,
            "centre": centre,
            "setting": setting,
        }
        return {name: values.astype(np.float32) for name, values in inputs.items()}


def _build_legendre_basis(size: int) -> Complex:
    """Return orthonormal polynomials `[element, degree n]`, each times jⁿ."""
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), size - 1)
    basis, triangle = np.linalg.qr(polynomials)
    phased_basis: Complex = basis * np.sign(triangle.diagonal()) * 1j ** np.arange(size)
    return phased_basis.astype(np.complex64)


def _build_rotations() -> Complex:
    """Return the unitary matrices that take a spiral's points on the Poincaré sphere to (1, 0)."""
    index = np.arange(POLARISATION_STATE_COUNT)
    power_fraction = (index + 0.5) / POLARISATION_STATE_COUNT
    first, second = (
        np.sqrt(1 - power_fraction),
        np.sqrt(power_fraction) * compute_phasor(index * (3 - 5**0.5) / 2),
    )
    matrices = np.array([[first, second.conj()], [-second, first]], np.complex64)
    return np.moveaxis(matrices, -1, 0)


def _build_interpolation(source_points: Real, target_points: Real) -> Real:
    """Return the matrix `[target, source]` of linear interpolation between two sets of points."""
    columns = [
        np.interp(target_points, source_points, pulse) for pulse in np.eye(len(source_points))
    ]
    return np.stack(columns, axis=1).astype(np.float32)
