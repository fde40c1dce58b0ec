import tracemalloc

import numpy as np
import pytest

from csilink.arrays import unit
from csilink.channel.cell import Cell
from csilink.codecs import load
from csilink.codecs.pursuit.dictionary import (
    ONE,
    SHEAR_COUNT,
    Dictionary,
    build_steering,
    compute_shear,
    get_grid_shape,
)
from csilink.codecs.pursuit.header import design_headers
from csilink.codecs.pursuit.header_search import HeaderSearch
from support import draw_gaussian

CELLS = [
    Cell(),
    Cell(rows=2, columns=8, polarisations=2),
    Cell(rows=5, columns=3, polarisations=2, subband_hz=tuple(7e5 * np.arange(19))),
    Cell(rows=16, columns=1),
]


@pytest.mark.parametrize("is_fine", [0, 1])
@pytest.mark.parametrize("cell", CELLS)
def test_search_finds_the_header_of_a_beam_on_the_grid(cell, is_fine):
    rng = np.random.default_rng(0)
    dictionary = Dictionary(cell, design_headers(cell, 84, 1))
    header = dictionary.headers[is_fine]
    beam_rows, beam_columns = get_grid_shape(cell)
    fields = rng.integers(header.sizes, size=(20, 3))
    row_offset, column_offset, frame = fields.T
    row = rng.integers(beam_rows, size=20) * header.sizes[0] + row_offset
    column = rng.integers(beam_columns, size=20) * header.sizes[1] + column_offset
    vertical = build_steering(cell.rows, beam_rows * header.sizes[0] * SHEAR_COUNT)
    horizontal = build_steering(cell.columns, beam_columns * header.sizes[1])
    target = np.einsum(
        "ns,np,nc,nr->nspcr",
        draw_gaussian(rng, 20, cell.subbands),
        header.polarisations[frame, 0] / ONE,
        horizontal[column] / ONE,
        vertical[row * SHEAR_COUNT + compute_shear(column_offset, frame)] / ONE,
    ).reshape(20, cell.subbands, cell.ports)

    actual, loss = HeaderSearch(dictionary).find_headers(unit(target))[is_fine]
    np.testing.assert_array_equal(actual, fields)
    np.testing.assert_allclose(loss, 0, atol=1e-3)


def test_tall_cell_takes_no_more_memory_than_wide_cell():
    h = draw_gaussian(np.random.default_rng(0), 1, 13, 1, 128)
    load("pursuit-256").feedback(h[..., :32], check=False)
    peaks = []
    for rows, columns in ((1, 128), (128, 1)):
        tracemalloc.start()
        try:
            load("pursuit-256", Cell(rows=rows, columns=columns)).feedback(h, check=False)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
