"""The sizes of a report's header, and the minimum lengths of a report.

An independent report's header shifts the grid of beams and rotates the polarisations to fit the
user. Most reports take the coarse header, as their later terms correct its error. A user with one
strong path gains more from spending bits on the fine header.
"""

import math

from csilink.channel.cell import Cell
from csilink.codecs.pursuit.dictionary import Header, get_grid_shape
from csilink.codecs.pursuit.records import (
    DIFFERENTIAL_PROBABILITY,
    FINE_PROBABILITY,
    PROBABILITY_ONE,
)

_COARSE_SIZES = {
    0: (2, 1, 6),
    24: (3, 2, 6),
    40: (4, 2, 8),
    60: (6, 2, 8),
    120: (8, 3, 8),
    240: (16, 4, 8),
}
"""The coarse header's `Header.sizes`, by the report's minimum bits."""
_MAX_SIZES = (16, 8, 256)
_LOSS_MODEL = ((4, 2), (1, 2), (12, 1))
"""(weight, exponent) of each field: its quantisation loses SGCS as weight / size ** exponent."""
_MIN_LAYER_BITS = 4
"""The minimum useful bits of a layer after the first."""
_MIN_TERM_BITS = 8
"""The minimum useful bits of a second term."""


def count_coded_layers(cell: Cell, rank: int) -> int:
    """Return the number of layers that take bits.

    With as many layers as ports, the last is the orthogonal complement of the others.
    """
    return min(rank, max(cell.ports - 1, 1))


def compute_min_codec_bits(cell: Cell, rank: int = 1) -> int:
    """Return the smallest N for which `pursuit-N` serves `cell` at `rank`."""
    first_term_count = math.prod(get_grid_shape(cell)) * cell.polarisations**2
    return (first_term_count - 1).bit_length() + 2 * count_coded_layers(cell, rank) - 1


def design_headers(cell: Cell, bits: int, rank: int) -> tuple[Header, ...]:
    """Return the coarse and the fine header for reports of `bits`.

    A report that is too short for a second term has a single header, which takes all spare bits.
    """
    has_field = cell.rows > 1, cell.columns > 1, cell.polarisations > 1
    default_sizes = _COARSE_SIZES[max(min_bits for min_bits in _COARSE_SIZES if min_bits <= bits)]
    vertical_size, horizontal_size, frame_count = (
        size if is_present else 1 for size, is_present in zip(default_sizes, has_field, strict=True)
    )
    coarse_sizes = vertical_size, horizontal_size, frame_count
    first_layer_bits = max(bits - _MIN_LAYER_BITS * (rank - 1), 0)
    # In a stream, differential reports take their fraction of the payloads.
    capacity = (PROBABILITY_ONE - DIFFERENTIAL_PROBABILITY) << first_layer_bits
    capacity //= PROBABILITY_ONE * math.prod(get_grid_shape(cell))
    if math.prod(coarse_sizes) << _MIN_TERM_BITS > capacity:
        return (Header(cell, _allocate_sizes(has_field, capacity)),)
    fine_sizes = _allocate_sizes(has_field, capacity * FINE_PROBABILITY // PROBABILITY_ONE)
    return Header(cell, coarse_sizes), Header(cell, fine_sizes)


def compute_min_bits(cell: Cell, headers: tuple[Header, ...], rank: int) -> list[int]:
    """Return the minimum bits that hold each header and a first term, also in a stream."""
    independent_probability = 1 - DIFFERENTIAL_PROBABILITY / PROBABILITY_ONE
    fine_probability = FINE_PROBABILITY / PROBABILITY_ONE
    later_layer_bits = _MIN_LAYER_BITS * (count_coded_layers(cell, rank) - 1)
    counts = []
    for header, probability in zip(headers, (1 - fine_probability, fine_probability), strict=False):
        value_count = math.prod([*header.sizes, *get_grid_shape(cell)])
        first_layer_bits = math.log2(value_count / (independent_probability * probability))
        counts.append(math.ceil(first_layer_bits) + later_layer_bits)
    return counts


def _allocate_sizes(has_field: tuple[bool, bool, bool], capacity: int) -> tuple[int, int, int]:
    """Greedily grow the field with the largest loss, while the sizes' product fits `capacity`."""
    sizes = [1, 1, 1]
    while True:
        candidates = []
        for field, (size, (weight, exponent)) in enumerate(zip(sizes, _LOSS_MODEL, strict=True)):
            grown_product = math.prod(sizes) // size * (size + 1)
            if has_field[field] and size < _MAX_SIZES[field] and grown_product <= capacity:
                candidates.append((weight / size**exponent, field))
        if not candidates:
            return sizes[0], sizes[1], sizes[2]
        _, worst_field = max(candidates)
        sizes[worst_field] += 1
