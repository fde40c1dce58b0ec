"""The trellis search's settings, tables and scratch memory, laid out for SIMD registers."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channel.cell import MAX_PORTS, MAX_RANK, MAX_SUBBANDS
from csilink.codecs.pursuit.dictionary import (
    ONE,
    Dictionary,
    build_polarisation_states,
    build_steering,
    get_grid_shape,
)
from csilink.codecs.pursuit.records import (
    CONTEXT,
    GAIN_COUNT,
    MAX_BEAMS,
    MAX_DELAYS,
    REPORT,
    TERM_FIELD_COUNT,
    allocate_aligned,
    make_record_dtype,
)
from csilink.jit import LANES

INFINITE_COST = 1e9
EPSILON = 1e-5
COSINE_WEIGHT = 0.4
"""The weight of the unsquared cosine in the guide loss, beside SGCS."""
MAX_NODES = 2048
RING_SIZE = 96
"""The number of nodes whose state is kept, which limits the distance from a parent to its child."""
ROOT_COUNT = 4
"""The number of first terms that are extended. They are the nodes 1 to `ROOT_COUNT`."""
_MAX_ROWS = 256
"""The maximum number of active beams times polarisations."""
_DELAY_CHUNKS = MAX_DELAYS // LANES
_MAX_STATES = 6
_MAX_MERIT_ROWS = LANES * _DELAY_CHUNKS * _MAX_STATES


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The parameters of the UE's search, which are not part of the format.

    Attributes:
        bucket_bits: The bits between one node of the trellis and the next.
        active_count: The number of beams that a layer may use.
        lagrange_multiplier: At variable length, the SGCS that one more bit must gain.
        shortlist_size: The number of a node's beams whose delays and polarisations are rated.
        candidate_count: The number of those combinations that are scored exactly.
        prune_ratio: A node is pruned if its loss exceeds a shorter node's by this factor.
    """

    bucket_bits: float
    active_count: int
    lagrange_multiplier: float = 0.0
    shortlist_size: int = 5
    candidate_count: int = 9
    prune_ratio: float = 1.07


@cache
def _make_tables_dtype(lane_count: int) -> np.dtype[Any]:
    """Return the record type of the read-only tables. An axis of 2 before the lanes is (re, im)."""
    return make_record_dtype(
        zeros=(np.float32, (1, 2, lane_count)),
        delays=(np.float32, (MAX_DELAYS, 2, lane_count)),
        # The conjugate of `delays` with one delay in each lane, by chunk of delays and subband.
        delay_transform=(np.float32, (_DELAY_CHUNKS * MAX_SUBBANDS, 2, LANES)),
        gain_real=(np.float32, GAIN_COUNT),
        gain_imag=(np.float32, GAIN_COUNT),
        # The weights that give each polarisation state's power from a coherency matrix.
        stokes=(np.float32, (4, LANES)),
        states=(np.complex64, (LANES, 2)),
        # The inner product of two beams, by the differences of their rows and of their columns.
        gram=(np.float32, 4 * MAX_BEAMS),
        subband_count=np.int64,
        polarisation_count=np.int64,
        **{name: np.dtype(scalar) for name, scalar in SearchSettings.__annotations__.items()},
    )


@cache
def _make_workspace_dtype(lane_count: int) -> np.dtype[Any]:
    """Return the record type of the scratch memory. `search` defines its terms."""

    def make_vector_field(count: int) -> tuple[Any, ...]:
        return np.float32, (count, 2, lane_count)

    return make_record_dtype(
        # The current layer: by vector and port, and then by active beam and polarisation.
        ports=make_vector_field((MAX_RANK + 2) * MAX_PORTS),
        target=make_vector_field(_MAX_ROWS),
        earlier_layers=make_vector_field((MAX_RANK - 1) * _MAX_ROWS),
        active_beams=(np.int32, _MAX_ROWS),
        gram_offsets=(np.int32, _MAX_ROWS),
        # The state of the latest nodes, in the slot `node % RING_SIZE`.
        x=make_vector_field(RING_SIZE * _MAX_ROWS),
        p=make_vector_field(RING_SIZE),
        n=(np.float32, (RING_SIZE, lane_count)),
        # The node that is being extended.
        beam_bits=(np.float32, _MAX_ROWS),
        delay_bits=(np.float32, MAX_DELAYS),
        state_bits=(np.float32, LANES),
        gain_bits=(np.float32, GAIN_COUNT),
        weights=(np.int32, MAX_BEAMS),
        scores=(np.float32, MAX_BEAMS),
        shortlist=(np.int32, LANES),
        curvature=(np.float32, (LANES, LANES)),
        merit=(np.float32, _MAX_MERIT_ROWS * LANES),
        row_max_merit=(np.float32, _MAX_MERIT_ROWS),
        row_best_lane=(np.int32, _MAX_MERIT_ROWS),
        power=(np.float32, _MAX_MERIT_ROWS * LANES),
        complex_scratch=make_vector_field(2),
        real_scratch=(np.float32, (4, lane_count)),
        # All nodes. `cost` ranks the rivals for a node, and is `INFINITE_COST` if it is empty.
        cost=(np.float32, MAX_NODES),
        loss=(np.float32, MAX_NODES),
        guide_loss=(np.float32, MAX_NODES),
        bits=(np.float32, MAX_NODES),
        end_flag_bits=(np.float32, MAX_NODES),
        parent=(np.int32, MAX_NODES),
        # A node's last term, and the index of its beam in `active_beams`.
        active_index=(np.int32, MAX_NODES),
        terms=(np.int16, (MAX_NODES, TERM_FIELD_COUNT)),
        contexts=(CONTEXT, RING_SIZE),
        # The report that is being tried, and the best one so far.
        trials=(REPORT, 2),
    )


def _count_lanes(subband_count: int) -> int:
    return LANES if subband_count <= LANES else 2 * LANES


def allocate_workspace(subband_count: int) -> Array:
    """Return an array of one uninitialised record of the search's scratch memory."""
    return allocate_aligned(_make_workspace_dtype(_count_lanes(subband_count)))


def _split_complex(values: Array) -> Array:
    return np.stack([values.real, values.imag], axis=-2)


def build_search_tables(dictionary: Dictionary, settings: SearchSettings) -> tuple[Array, Complex]:
    """Return an array of one record of tables, and the conjugate unit beams `[beam, element]`."""
    cell = dictionary.cell
    records = allocate_aligned(_make_tables_dtype(_count_lanes(cell.subbands)))
    records.view(np.uint8)[:] = 0
    tables = records[0]
    tables["subband_count"] = cell.subbands
    tables["polarisation_count"] = cell.polarisations

    gains = dictionary.gains / ONE
    tables["gain_real"], tables["gain_imag"] = gains.real, gains.imag

    delays = dictionary.delays / ONE
    tables["delays"][: len(delays), :, : cell.subbands] = _split_complex(delays)
    padded_delays = np.pad(delays.conj(), [(0, MAX_DELAYS - len(delays)), (0, 0)])
    transform = np.concatenate(padded_delays.reshape(_DELAY_CHUNKS, LANES, -1).swapaxes(1, 2))
    tables["delay_transform"][: len(transform)] = _split_complex(transform)

    states = np.pad(build_polarisation_states(cell) / ONE, [(0, 0), (0, 2 - cell.polarisations)])
    cross = 2 * states[:, 0].conj() * states[:, 1]
    tables["states"][: len(states)] = states
    tables["stokes"][:, : len(states)] = *abs(states.T) ** 2, cross.real, cross.imag

    beam_rows, beam_columns = get_grid_shape(cell)
    vertical = build_steering(cell.rows, beam_rows) / (ONE * cell.rows**0.5)
    horizontal = build_steering(cell.columns, beam_columns) / (ONE * cell.columns**0.5)
    gram = np.outer(_compute_overlaps(vertical), _compute_overlaps(horizontal))
    tables["gram"][: gram.size] = gram.ravel()
    beams = np.einsum("vr,hc->vhcr", vertical, horizontal).reshape(beam_rows * beam_columns, -1)

    for name, value in asdict(settings).items():
        tables[name] = value
    tables["active_count"] = min(settings.active_count, len(beams), _MAX_ROWS // cell.polarisations)
    return records, np.ascontiguousarray(beams.conj(), np.complex64)


def _compute_overlaps(beams: Complex) -> Array:
    """Return the real inner products of two beams, by index difference from 1 - count to count."""
    count = len(beams)
    by_distance: Array = (beams @ beams[0].conj()).real
    return by_distance.take(abs(np.arange(1 - count, count + 1)), mode="wrap")
