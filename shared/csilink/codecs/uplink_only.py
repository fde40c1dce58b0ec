"""The zero-bit baseline: steer at the strongest uplink beams."""

from functools import cached_property, lru_cache
from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Real, unit
from csilink.channel.cell import Cell
from csilink.codecs.scheme import Measurement, Scheme, State

OVERSAMPLING = 16
_MAIN_LOBE_OVERLAP = 0.1
"""The squared overlap above which a direction lies in the main lobe of an earlier one."""
_USED_POWER = -1
_INVISIBLE_POWER = -2
"""These rank used directions below all others, and invisible directions below those."""


class UplinkOnly(Scheme):
    """Finds directions at the uplink carrier and steers there at the downlink's.

    The uplink cannot tell the downlink's phase between polarisations, so a beam's first layer has
    them in phase, and its second opposed.
    """

    bits = 0
    uses_uplink = True
    identity = f"uplink-only, oversampling {OVERSAMPLING}"

    @cached_property
    def _cosines(self) -> list[Real]:
        return _list_cosines(self.cell)

    @cached_property
    def _invisible_directions(self) -> Ints:
        """The indices of the directions outside the visible region."""
        return np.flatnonzero(np.hypot(self._cosines[0], self._cosines[1][:, None]) > 1)

    @cached_property
    def _offset_groups(self) -> tuple[Ints, Ints]:
        """The covariance's entries in order of their offset, and where each offset starts."""
        column, row = np.divmod(np.arange(self.cell.rows * self.cell.columns), self.cell.rows)
        position = (2 * self.cell.rows - 1) * column + row
        offsets = (position[:, None] - position).ravel()
        order = np.argsort(offsets, kind="stable")[np.count_nonzero(offsets <= -self.cell.rows) :]
        return order, np.unique(offsets[order], return_index=True)[1]

    @cached_property
    def _phasors(self) -> dict[float, tuple[Real, Complex]]:
        return _tabulate_phasors(self.cell)

    @override
    def sound(self, h_ul: Complex) -> State:
        return {"lags": self._compute_lags(h_ul)}

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        return np.zeros((len(measured.h), 0), np.uint8)

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        power = self._compute_power(state["lags"], self.cell.uplink_scale)
        layers: list[Complex] = []
        while True:
            vertical, horizontal = np.divmod(power.argmax(axis=1), len(self._cosines[0]))
            horizontal_cosine = self._cosines[0][horizontal]
            vertical_cosine = self._cosines[1][vertical]
            steering = unit(self.cell.compute_steering_vectors(horizontal_cosine, vertical_cosine))
            beam = steering.conj()
            if self.cell.polarisations == 2:
                layers += [np.hstack([beam, sign * beam]) * 0.5**0.5 for sign in (1, -1)]
            else:
                layers.append(beam)
            if len(layers) >= self.rank:
                precoder = np.stack(layers[: self.rank], axis=-1)
                return np.repeat(precoder[:, None], self.cell.subbands, axis=1), {}
            overlap = self._compute_power(self._compute_lags(steering), 1)
            power[overlap > _MAIN_LOBE_OVERLAP * beam.shape[1]] = _USED_POWER

    def _compute_lags(self, h: Complex) -> Complex:
        """Return the covariance summed at each element offset, `[sample, horizontal, vertical]`.

        A beam's power depends on nothing else.
        """
        columns, rows = self.cell.columns, self.cell.rows
        vectors = h.reshape(len(h), -1, columns * rows).astype(np.complex128)
        covariance = (vectors.swapaxes(1, 2) @ vectors.conj()).reshape(len(h), -1)
        order, starts = self._offset_groups
        sums = np.add.reduceat(covariance[:, order], starts, axis=1)
        return sums.reshape(len(h), columns, 2 * rows - 1)

    def _compute_power(self, lags: Complex, scale: float) -> Real:
        """Return the power `[sample, direction]`, for element spacings multiplied by `scale`."""
        horizontal, vertical = self._phasors[scale]
        by_row = np.ascontiguousarray((lags @ vertical).swapaxes(1, 2)).view(np.float64)
        power: Real = (by_row.reshape(-1, len(horizontal)) @ horizontal).reshape(len(lags), -1)
        power[:, self._invisible_directions] = _INVISIBLE_POWER
        return power


def _list_cosines(cell: Cell) -> list[Real]:
    """Return the horizontal and the vertical cosines of the directions that are tried."""
    return [
        np.linspace(-1, 1, OVERSAMPLING * elements + 1) if elements > 1 else np.zeros(1)
        for elements in (cell.columns, cell.rows)
    ]


@lru_cache(maxsize=2)
def _tabulate_phasors(cell: Cell) -> dict[float, tuple[Real, Complex]]:
    """Return each offset's phasor in each direction, on each axis, by the scale of the spacings.

    The tables grow with the square of an axis's elements, so all schemes of a cell share them.
    """
    horizontal_cosines, vertical_cosines = _list_cosines(cell)
    columns = np.arange(cell.columns)
    horizontal = np.outer(horizontal_cosines, cell.column_spacing * columns)
    vertical = np.outer(cell.row_spacing * np.arange(1 - cell.rows, cell.rows), vertical_cosines)
    # An offset to the right also stands for its mirror image.
    weights = np.where(columns > 0, 2, 1)
    return {
        scale: (
            (weights * np.exp(2j * np.pi * scale * horizontal)).view(np.float64).T,
            np.exp(-2j * np.pi * scale * vertical),
        )
        for scale in (1, cell.uplink_scale)
    }
