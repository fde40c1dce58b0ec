"""The NumPy record types that pursuit's compiled functions share, each passed as one pointer."""

from typing import Any

import numpy as np

from csilink.arrays import Array
from csilink.channel.cell import MAX_RANK
from csilink.jit import LANES

type Record = Any
type Index = int | np.int64
"""Callers widen indices to int64, since Numba compiles a function again for each type."""

MAX_BITS = 1024
MAX_TERMS = 128
"""The maximum number of terms in one layer."""
MAX_BEAMS = 1024
MAX_DELAYS = 64
GAIN_COUNT = 96
"""The number of gains. A higher index is a weaker gain."""
UNIT_GAIN = 8
"""The index of the gain 1."""
DECAY_TABLE_COUNT = 48
"""The number of distributions of the drop from one term's gain to the next."""
DECAY_TERM_COUNT = 64
"""From this many terms on, the choice of that distribution ignores the term count."""
PROBABILITY_ONE = 1 << 16
"""The integer that represents a probability of 1."""
FINE_PROBABILITY = PROBABILITY_ONE // 16
"""The probability that an independent report has the fine header, if there are two headers."""
DIFFERENTIAL_PROBABILITY = PROBABILITY_ONE // 4
"""The probability that a stream's report is differential. Such payloads start with two zeros."""

BEAM, DELAY, POLARISATION, GAIN, END = range(5)
"""The fields of a term in coding order, and the flag that ends a layer."""
TERM_FIELD_COUNT = GAIN + 1

_CACHE_LINE_BYTES = 64


def make_record_dtype(**fields: Any) -> np.dtype[Any]:
    """Return a structured dtype with C alignment and the fields in the given order."""
    return np.dtype(list(fields.items()), align=True)


def allocate_aligned(dtype: np.dtype[Any]) -> Array:
    """Return an array of one uninitialised record that starts on a cache line."""
    memory = np.empty(dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + dtype.itemsize].view(dtype)


CONTEXT = make_record_dtype(
    # What the earlier terms have added to the weight of each beam and delay.
    beam_weights=(np.int32, MAX_BEAMS),
    delay_weights=(np.int32, MAX_DELAYS),
    is_differential=np.int64,
    layer=np.int64,
    # The current layer's terms so far, and the index of their weakest gain.
    term_count=np.int64,
    last_gain=np.int64,
    # The predicted first gain of this layer in the next differential report.
    gain_level=np.int64,
)
"""The adaptive state on which the next term's probabilities depend."""

REPORT = make_record_dtype(
    context=CONTEXT,
    terms=(np.int16, (MAX_TERMS, TERM_FIELD_COUNT)),
    is_fine=np.int64,
    # The vertical offset, the horizontal offset and the polarisation frame.
    header=(np.int64, 3),
    payload=(np.uint8, MAX_BITS // 8),
    bits=np.int64,
    is_reading=np.int64,
    position=np.int64,
    interval_size=np.int64,
    offset=np.int64,
    loss=(np.float64, MAX_RANK),
    field_bits=(np.float64, END + 1),
)
"""A report that is being written or read, with the terms of its current layer.

The coder's interval is `interval_size` units of the payload's first `position` bits. When writing
it starts at `payload`, and when reading `offset` units below it. The floats never reach the coder:
`loss` is each layer's 1 - SGCS, and `field_bits` counts each field's bits, for fitting the prior.
"""

PRIOR = make_record_dtype(
    # What a term adds to the weights around its own beam or delay. Each kernel is tiled twice on
    # each axis, so that a circular shift is a slice.
    beam_kernel=(np.int32, 4 * MAX_BEAMS),
    delay_base=(np.int32, (2, MAX_DELAYS)),
    delay_kernel=(np.int32, 2 * MAX_DELAYS),
    # Rows: the first term of layer 0, the first term of a later layer, and any other term.
    polarisation_weights=(np.int32, (3, LANES)),
    # `[table, GAIN_COUNT + drop]`. Tables 0 and 1 are for a layer's first coded gain.
    drop_weights=(np.int32, (2 + DECAY_TABLE_COUNT, 2 * GAIN_COUNT)),
    decay_table=(np.uint8, (2, DECAY_TERM_COUNT, GAIN_COUNT)),
    # A factor on each gain's weight, in 256ths.
    taper=(np.int32, (2, GAIN_COUNT)),
    # By whether the layer has a coded gain yet, and by the last gain.
    end_probability=(np.int32, (2, 2, GAIN_COUNT)),
    # In 64ths: the factor on `beam_kernel` by gain, and the factors on the old beam and delay
    # weights.
    strength=(np.int32, (2, GAIN_COUNT)),
    retention=(np.int32, (2, 2)),
    # `[is_fine, field]`.
    header_sizes=(np.int64, (2, 3)),
    beam_floor=np.int64,
    beam_rows=np.int64,
    beam_columns=np.int64,
    delay_count=np.int64,
    state_count=np.int64,
    fine_probability=np.int64,
    layer_count=np.int64,
    is_variable_length=np.int64,
)
"""The integers from which the UE and the BS compute every probability.

Unless noted, a leading axis of 2 is indexed by `is_differential`.
"""
