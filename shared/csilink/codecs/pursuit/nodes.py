"""Maintains p, n and x of the trellis's nodes. `search` explains the algorithm and its symbols.

The target w and each layer x are stored as their inner products with the active beams, after the
earlier layers are projected out. Adding a term then takes one row of the beams' Gram matrix. A row
of such an array is `active_index * polarisation_count + polarisation`, with one subband in each
SIMD lane.
"""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.channel.cell import MAX_PORTS
from csilink.codecs.pursuit.records import DELAY, GAIN, POLARISATION, Index, Record
from csilink.codecs.pursuit.syntax import update_context
from csilink.codecs.pursuit.workspace import COSINE_WEIGHT, EPSILON, INFINITE_COST, RING_SIZE
from csilink.jit import LANES, compiled
from csilink.simd import (
    conj,
    find_max,
    inner,
    load,
    select_if_positive,
    sqrt_abs,
    store,
    sum_lanes,
)

_RESIDUAL_FRACTION = 0.9
"""The residual excludes this fraction of the starting layer. The rest keeps its beams active."""


@compiled
def pop_argmax(values: Array, count: int) -> int:
    """Return the index of the largest of the first `count` values, and exclude it from later calls.

    This also overwrites the values from `count` up to the next multiple of `LANES`.
    """
    for index in range(count, count + (-count & (LANES - 1))):
        values[index] = -INFINITE_COST
    best_value = np.float32(-INFINITE_COST)
    best_index = 0
    for start in range(0, count, LANES):
        value, lane = find_max(load(values, start))
        best_index = start + lane if value > best_value else best_index
        best_value = max(np.float32(value), best_value)
    values[best_index] = -INFINITE_COST
    return best_index


@compiled
def project_onto_state(tables: Record, first: Array, second: Array, state: Index) -> Array:
    """Return the component in one polarisation state, from those on the frame's two axes."""
    states = tables.states
    component: Array = first * states[state, 0].conjugate() + second * states[state, 1].conjugate()
    return component


@compiled
def compute_free_fraction(
    tables: Record, work: Record, layer: int, active_index: Index, state: Index
) -> Array:
    """Return the fraction of a beam's power outside the earlier layers, on each subband."""
    fraction = inner(load(tables.zeros, 0), 0j) + 1.0
    for earlier in range(layer):
        row = (earlier * tables.active_count + active_index) * tables.polarisation_count
        first = load(work.earlier_layers, row)
        second = load(work.earlier_layers, row + tables.polarisation_count - 1)
        component = project_onto_state(tables, first, second, state)
        fraction -= inner(component, component)
    return select_if_positive(fraction, fraction)


@compiled
def compute_losses(tables: Record, sgcs: Array) -> tuple[float, float]:
    """Return the loss and the guide loss, from each subband's SGCS."""
    loss = 1 - sum_lanes(sgcs) / tables.subband_count
    cosine_loss = 2 - 2 * sum_lanes(sqrt_abs(sgcs)) / tables.subband_count
    return loss, loss + COSINE_WEIGHT * (cosine_loss - loss)


@compiled
def load_ports(
    tables: Record, work: Record, vectors: Complex, phasors: Complex, frame: Complex, layer: int
) -> None:
    """Fill `work.ports` from one sample's arguments of `search_layer`, and score node 0.

    The header's offsets and frame are removed from `vectors`, and the earlier layers are projected
    out of the target and the starting layer. After those vectors goes the residual of the target.
    """
    polarisation_count = tables.polarisation_count
    element_count = len(phasors)
    port_count = polarisation_count * element_count
    zero = load(tables.zeros, 0)
    for vector in range(layer + 2):
        for port in range(port_count):
            axis, element = divmod(port, element_count)
            row = vector * MAX_PORTS + port
            second_port = port_count - element_count + element
            first_weight = frame[axis, 0] * phasors[element]
            second_weight = frame[axis, polarisation_count - 1] * phasors[element]
            # A single polarisation has no second port.
            second_weight *= np.float32(polarisation_count - 1)
            store(work.ports, row, zero)
            for subband in range(tables.subband_count):
                value = first_weight * vectors[vector, subband, element]
                value += second_weight * vectors[vector, subband, second_port]
                work.ports[row, 0, subband], work.ports[row, 1, subband] = value.real, value.imag

    for start in (0, MAX_PORTS):
        for earlier in range(2 * MAX_PORTS, (layer + 2) * MAX_PORTS, MAX_PORTS):
            overlap = zero
            for port in range(port_count):
                overlap += conj(load(work.ports, earlier + port)) * load(work.ports, start + port)
            for port in range(port_count):
                projection = overlap * load(work.ports, earlier + port)
                store(work.ports, start + port, load(work.ports, start + port) - projection)

    p = zero
    n = inner(zero, zero) + EPSILON
    for port in range(port_count):
        x = load(work.ports, MAX_PORTS + port)
        p += conj(load(work.ports, port)) * x
        n += inner(x, x)
    store(work.p, 0, p)
    store(work.n, 0, n)
    work.loss[0], work.guide_loss[0] = compute_losses(tables, inner(p, p) / n)
    for port in range(port_count):
        explained = load(work.ports, MAX_PORTS + port) * conj(p) / n * _RESIDUAL_FRACTION
        store(work.ports, (layer + 2) * MAX_PORTS + port, load(work.ports, port) - explained)


@compiled
def _project_onto_beam(tables: Record, work: Record, beams: Complex, beam: int, row: int) -> Array:
    """Return the inner product of a beam with the elements of `work.ports` from `row` on."""
    # Two alternating sums halve the chain of dependent additions.
    even = odd = load(tables.zeros, 0)
    for element in range(beams.shape[1]):
        even, odd = odd, even + load(work.ports, row + element) * beams[beam, element]
    return even + odd


@compiled
def select_active_beams(
    prior: Record, tables: Record, work: Record, beams: Complex, layer: int
) -> None:
    """Select the beams with the most residual power, and project `work.ports` onto them."""
    polarisation_count = tables.polarisation_count
    element_count = beams.shape[1]
    active_count = tables.active_count
    for beam in range(len(beams)):
        work.scores[beam] = 0
        for axis in range(polarisation_count):
            port_row = (layer + 2) * MAX_PORTS + axis * element_count
            value = _project_onto_beam(tables, work, beams, beam, port_row)
            work.scores[beam] += sum_lanes(inner(value, value))
    for active_index in range(active_count):
        beam = pop_argmax(work.scores, len(beams))
        work.active_beams[active_index] = beam
        # A row of `tables.gram` is twice as long as a row of the grid.
        work.gram_offsets[active_index] = beam + beam // prior.beam_columns * prior.beam_columns
        for vector in range(layer + 2):
            for axis in range(polarisation_count):
                port_row = vector * MAX_PORTS + axis * element_count
                value = _project_onto_beam(tables, work, beams, beam, port_row)
                row = active_index * polarisation_count + axis
                if vector == 0:
                    store(work.target, row, value)
                elif vector == 1:
                    store(work.x, row, value)
                else:
                    layer_start = (vector - 2) * active_count * polarisation_count
                    store(work.earlier_layers, layer_start + row, value)


@compiled
def compute_node_state(prior: Record, tables: Record, work: Record, node: int) -> None:
    """Compute a node's context, p, n and x from its parent's and its last term."""
    slot = node % RING_SIZE
    parent_slot = work.parent[node] % RING_SIZE
    term = work.terms[node]
    update_context(prior, work.contexts[parent_slot], term, work.contexts[slot])

    polarisation_count = tables.polarisation_count
    active_count = tables.active_count
    layer = work.contexts[slot].layer
    active_index = np.int64(work.active_index[node])
    state = np.int64(term[POLARISATION])
    row_count = active_count * polarisation_count
    first_row = active_index * polarisation_count
    last_row = first_row + polarisation_count - 1
    start = slot * row_count
    parent_start = parent_slot * row_count

    gain = complex(tables.gain_real[term[GAIN]], tables.gain_imag[term[GAIN]])
    response = load(tables.delays, term[DELAY]) * gain
    w = project_onto_state(tables, load(work.target, first_row), load(work.target, last_row), state)
    x = project_onto_state(
        tables, load(work.x, parent_start + first_row), load(work.x, parent_start + last_row), state
    )
    free_fraction = compute_free_fraction(tables, work, layer, active_index, state)
    term_power = inner(response, response) * free_fraction
    store(work.p, slot, load(work.p, parent_slot) + conj(w) * response)
    store(work.n, slot, load(work.n, parent_slot) + 2.0 * inner(x, response) + term_power)

    gram_centre = (prior.beam_rows - 1) * 2 * prior.beam_columns + prior.beam_columns - 1
    gram_start = gram_centre - work.gram_offsets[active_index]
    for axis in range(polarisation_count):
        axis_response = response * tables.states[state, axis]
        for other in range(active_count):
            row = other * polarisation_count + axis
            overlap = tables.gram[np.uint64(gram_start + work.gram_offsets[other])]
            store(work.x, start + row, load(work.x, parent_start + row) + axis_response * overlap)
    for layer_start in range(0, layer * row_count, row_count):
        first = load(work.earlier_layers, layer_start + first_row)
        second = load(work.earlier_layers, layer_start + last_row)
        coefficient = response * conj(project_onto_state(tables, first, second, state))
        for row in range(row_count):
            projection = coefficient * load(work.earlier_layers, layer_start + row)
            store(work.x, start + row, load(work.x, start + row) - projection)
