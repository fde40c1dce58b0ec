"""The oversampled DFT beams that Type I and enhanced Type II choose from."""

from functools import cached_property

import numpy as np

from csilink.arrays import Complex, Ints, compute_phasor
from csilink.channel.cell import Cell
from csilink.errors import InvalidInputError

LAYOUTS = (
    *((2, 1), (2, 2), (4, 1), (3, 2), (6, 1), (4, 2), (8, 1)),
    *((4, 3), (6, 2), (12, 1), (4, 4), (8, 2), (16, 1)),
    *((8, 3), (6, 4), (16, 2), (8, 4), (16, 4), (8, 8)),
)
"""(N1, N2) in table 5.2.2.2.1-2, and then Rel-19's, for 48, 64 and 128 ports (5.2.2.2.1a)."""


class BeamGrid:
    """The DFT beams of one cell's array.

    With one polarisation, the array's left and right halves act as the standard's two.

    Attributes:
        n1_n2: (N1, N2). N1 is the longer side. Two ports count as (1, 1).
        element_count: N1 N2.
        oversampling: (O1, O2).
        positions: Each element's index along N1, and along N2.
    """

    def __init__(self, cell: Cell) -> None:
        columns, unpaired_columns = divmod(cell.columns * cell.polarisations, 2)
        if cell.ports == 2:
            n1 = n2 = 1
        else:
            n1, n2 = max(columns, cell.rows), min(columns, cell.rows)
            if unpaired_columns or (n1, n2) not in LAYOUTS:
                raise InvalidInputError(
                    f"the array must have (N1, N2) in {list(LAYOUTS)} (TS 38.214, clauses "
                    f"5.2.2.2.1 and 5.2.2.2.1a), got columns={cell.columns}, rows={cell.rows} "
                    f"and polarisations={cell.polarisations}"
                )
        self.n1_n2 = n1, n2
        self.element_count = cell.ports // 2
        self.oversampling = 4 if n1 > 1 else 1, 4 if n2 > 1 else 1
        column, row = np.divmod(np.arange(self.element_count), cell.rows)
        self.positions = (row, column) if cell.rows > n2 else (column, row)

    def build_beams(self, first_index: Ints, second_index: Ints) -> Complex:
        """Return the unit beams v(l, m) of one polarisation, as `[..., element]`."""
        indices = first_index, second_index
        axes = zip(indices, self.positions, self.n1_n2, self.oversampling, strict=True)
        phase_cycles = [index[..., None] * position / (n * o) for index, position, n, o in axes]
        scale = np.float32(self.element_count**-0.5)
        beams: Complex = compute_phasor(phase_cycles[0] + phase_cycles[1]) * scale
        return beams

    @cached_property
    def bases(self) -> Complex:
        """Each rotation's orthonormal beams, as `[q1 * O2 + q2, n2 * N1 + n1, element]`."""
        o1, o2 = self.oversampling
        n2, n1 = np.divmod(np.arange(self.element_count), self.n1_n2[0])
        q1, q2 = np.divmod(np.arange(o1 * o2)[:, None], o2)
        return self.build_beams(o1 * n1 + q1, o2 * n2 + q2)

    def compute_gains(self, w: Complex) -> Complex:
        """Project `w[..., port]` onto `bases`, as `[..., polarisation, rotation, beam]`."""
        gains = w.reshape(-1, self.element_count) @ self._matched_filter
        return gains.reshape(*w.shape[:-1], 2, -1, self.element_count)

    @cached_property
    def _matched_filter(self) -> Complex:
        return self.bases.reshape(-1, self.element_count).conj().T.copy()
