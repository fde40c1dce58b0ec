"""Finds the terms that extend a node of the trellis. `search` explains the algorithm."""

import math

import numpy as np

from csilink.arrays import Array
from csilink.codecs.pursuit.dictionary import GAIN_RATIO
from csilink.codecs.pursuit.nodes import (
    compute_free_fraction,
    compute_losses,
    pop_argmax,
    project_onto_state,
)
from csilink.codecs.pursuit.records import (
    BEAM,
    DELAY,
    GAIN,
    GAIN_COUNT,
    POLARISATION,
    TERM_FIELD_COUNT,
    UNIT_GAIN,
    Record,
)
from csilink.codecs.pursuit.syntax import compute_symbol_weights
from csilink.codecs.pursuit.workspace import (
    COSINE_WEIGHT,
    EPSILON,
    MAX_NODES,
    RING_SIZE,
    ROOT_COUNT,
)
from csilink.jit import LANES, compiled
from csilink.simd import (
    conj,
    find_max,
    inner,
    load,
    log2,
    select_if_positive,
    sqrt_abs,
    store,
    sum_lanes,
)

MIN_TERM_BITS = 5
"""No term is tried unless more bits than this remain."""
_LOSS_DECAY_PER_BIT = 0.012
"""The fraction by which one more bit typically lowers a list's loss."""
_TYPICAL_GAIN_BITS = 3
_TYPICAL_NON_BEAM_BITS = 9
"""The typical cost of a term's delay, polarisation and gain together."""
_MAX_STATE_BITS = 16
"""A polarisation state that costs more has a weight of zero."""
_OVERRUN_PENALTY = 0.1
"""The merit that a first term loses for each bit beyond its budget."""
_DAMPING = 0.03
"""Added to the quadratic model's curvature, which vanishes along x."""
_GAIN_BIAS_STEPS = 2.5
"""The best gain tends to be this many steps stronger than the quadratic model's."""
_GAIN_STEPS_PER_OCTAVE = -1 / math.log2(GAIN_RATIO)
_GAINS_PER_CANDIDATE = 2
_MERIT_OFFSET = 4.0
"""Exceeds any cost, so that the merit of a valid candidate is positive."""
_COST_MARGIN = 1e-6
"""Keeps rounding from choosing between two orders of the same terms."""


@compiled
def compute_field_bits(prior: Record, tables: Record, work: Record, context: Record) -> None:
    """Fill `work` with the cost in bits of each active beam, delay, polarisation state and gain."""
    weights = work.weights
    for field in range(TERM_FIELD_COUNT):
        count = compute_symbol_weights(prior, context, field, weights)
        for index in range(count, count + (-count & (LANES - 1))):
            weights[index] = 0
        lane_sums = load(weights, 0)
        for start in range(LANES, count, LANES):
            lane_sums += load(weights, start)
        total = sum_lanes(lane_sums)
        if field == BEAM:
            for active_index in range(tables.active_count):
                work.beam_bits[active_index] = weights[np.uint32(work.active_beams[active_index])]
            for start in range(0, tables.active_count, LANES):
                store(work.beam_bits, start, log2(total / load(work.beam_bits, start)))
            continue
        if field == GAIN:
            # A stronger term is sorted in before the weakest, which costs about the same.
            for gain in range(context.last_gain):
                weights[gain] = weights[context.last_gain]
        for start in range(0, count, LANES):
            bits = log2(total / (load(weights, start) + EPSILON))
            if field == DELAY:
                store(work.delay_bits, start, bits)
            elif field == POLARISATION:
                store(work.state_bits, start, bits)
            else:
                store(work.gain_bits, start, bits)


@compiled
def seed_root_nodes(prior: Record, tables: Record, work: Record, budget_bits: float) -> None:
    """Make the best first terms of an independent layer the nodes 1 to `ROOT_COUNT`."""
    state_count = prior.state_count
    polarisation_count = tables.polarisation_count
    layer = work.contexts[0].layer
    candidate_count = tables.active_count * state_count
    # Each candidate's loss and guide loss, interleaved.
    losses = work.power
    for index in range(candidate_count):
        active_index, state = divmod(index, state_count)
        first = load(work.target, active_index * polarisation_count)
        second = load(work.target, (active_index + 1) * polarisation_count - 1)
        w = project_onto_state(tables, first, second, state)
        n = compute_free_fraction(tables, work, layer, active_index, state)
        loss, guide_loss = compute_losses(tables, inner(w, w) / (n + 100 * EPSILON))
        losses[2 * index] = loss
        losses[2 * index + 1] = guide_loss
        bits = work.beam_bits[active_index] + work.state_bits[state]
        overrun_bits = max(bits - budget_bits, 0)
        if work.state_bits[state] > _MAX_STATE_BITS:
            overrun_bits += 1
        cost = (guide_loss + EPSILON) * (1 + _LOSS_DECAY_PER_BIT * bits)
        work.merit[index] = -cost - _OVERRUN_PENALTY * overrun_bits
    for node in range(1, 1 + min(ROOT_COUNT, candidate_count)):
        index = pop_argmax(work.merit, candidate_count)
        active_index, state = divmod(index, state_count)
        work.loss[node] = losses[2 * index]
        work.cost[node] = work.guide_loss[node] = losses[2 * index + 1]
        work.bits[node] = work.beam_bits[active_index] + work.state_bits[state]
        work.parent[node] = 0
        work.active_index[node] = active_index
        term = work.terms[node]
        term[BEAM] = work.active_beams[active_index]
        term[DELAY] = 0
        term[POLARISATION] = state
        term[GAIN] = UNIT_GAIN


@compiled
def rate_candidates(
    prior: Record, tables: Record, work: Record, slot: int, remaining_bits: float
) -> int:
    """Shortlist a node's beams, and rate each delay and state on them by SGCS gained per bit.

    The gain is that of a quadratic model of SGCS. Its gradient is (p·w - |p|²/n · x)/n, and its
    curvature along a beam b is Σ |p|²/n² (1 - |bᴴx|²/n). `COSINE_WEIGHT` weights both towards the
    subbands with a low SGCS.

    Returns:
        The number of rows in `work.merit`. Rows run over the shortlist, chunks of delays, and
        states, and each lane is a delay.
    """
    polarisation_count = tables.polarisation_count
    active_count = tables.active_count
    subband_count = tables.subband_count
    state_count = prior.state_count
    layer = work.contexts[slot].layer
    row_count = active_count * polarisation_count
    start = slot * row_count

    p = load(work.p, slot)
    inverse_n = 1.0 / (load(work.n, slot) + EPSILON)
    sgcs = inner(p, p) * inverse_n
    subband_weight = inverse_n * (COSINE_WEIGHT / (sqrt_abs(sgcs) + 1e-3) + (1 - COSINE_WEIGHT))
    w_factor = p * subband_weight
    x_factor = sgcs * subband_weight
    x_curvature = x_factor * inverse_n
    max_curvature = sum_lanes(x_factor * (1 + _DAMPING)) + np.float32(EPSILON)
    for active_index in range(active_count):
        sgcs_gain = np.float32(0)
        first_row = active_index * polarisation_count
        for row in range(first_row, first_row + polarisation_count):
            x = load(work.x, start + row)
            gradient = w_factor * load(work.target, row) - x_factor * x
            lost_curvature = x_curvature * inner(x, x)
            for earlier in range(layer):
                component = load(work.earlier_layers, earlier * row_count + row)
                lost_curvature += x_factor * inner(component, component)
            row_curvature = max_curvature - sum_lanes(lost_curvature)
            sgcs_gain += sum_lanes(inner(gradient, gradient)) / row_curvature
        beam_bits = work.beam_bits[active_index]
        gain_per_bit = sgcs_gain / (beam_bits + np.float32(_TYPICAL_NON_BEAM_BITS))
        fits = beam_bits + MIN_TERM_BITS < remaining_bits
        work.scores[active_index] = gain_per_bit if fits else 0

    merit_row = 0
    gradients = work.complex_scratch
    for choice in range(min(tables.shortlist_size, active_count)):
        active_index = pop_argmax(work.scores, active_count)
        work.shortlist[choice] = active_index
        first_row = active_index * polarisation_count
        last_row = first_row + polarisation_count - 1
        first_x = load(work.x, start + first_row)
        second_x = load(work.x, start + last_row)
        store(gradients, 0, w_factor * load(work.target, first_row) - x_factor * first_x)
        store(gradients, 1, w_factor * load(work.target, last_row) - x_factor * second_x)
        for state in range(state_count):
            x = project_onto_state(tables, first_x, second_x, state)
            free_fraction = compute_free_fraction(tables, work, layer, active_index, state)
            curvature = x_factor * (free_fraction + _DAMPING) - x_curvature * inner(x, x)
            work.curvature[choice, state] = sum_lanes(curvature) + EPSILON
        for chunk in range(-(-prior.delay_count // LANES)):
            # The gradient on each of the frame's axes, transformed from subbands to delays.
            first: Array = load(tables.delay_transform, 0) * 0.0
            second = first
            for subband in range(subband_count):
                phasors = load(tables.delay_transform, chunk * subband_count + subband)
                first += phasors * complex(gradients[0, 0, subband], gradients[0, 1, subband])
                if polarisation_count > 1:
                    second += phasors * complex(gradients[1, 0, subband], gradients[1, 1, subband])
            first_power, second_power = inner(first, first), inner(second, second)
            cross_real, cross_imag = inner(first, second), inner(first * 1j, second)
            beam_and_gain_bits = work.beam_bits[active_index] + _TYPICAL_GAIN_BITS
            shared_bits = load(work.delay_bits, chunk * LANES) + beam_and_gain_bits
            stokes = tables.stokes
            for state in range(state_count):
                power = first_power * stokes[0, state] + second_power * stokes[1, state]
                power += cross_real * stokes[2, state] + cross_imag * stokes[3, state]
                bits = shared_bits + work.state_bits[state]
                merit = power / (bits * work.curvature[choice, state])
                merit = select_if_positive(remaining_bits - bits, merit)
                store(work.power, merit_row * LANES, power)
                store(work.merit, merit_row * LANES, merit)
                work.row_max_merit[merit_row], work.row_best_lane[merit_row] = find_max(merit)
                merit_row += 1
    return merit_row


@compiled
def extend_node(
    prior: Record,
    tables: Record,
    work: Record,
    node: int,
    spent_bits: float,
    max_bits: float,
    merit_row_count: int,
) -> None:
    """Score the best rated candidates exactly, and store those that improve on a later node.

    Args:
        spent_bits: The bits of the node's list, with the flag that continues the layer.
        max_bits: The limit on the bits of an extended list.
        merit_row_count: The result of `rate_candidates`.
    """
    slot = node % RING_SIZE
    polarisation_count = tables.polarisation_count
    state_count = np.uint32(prior.state_count)
    chunk_count = np.uint32(-(-prior.delay_count // LANES))
    layer = work.contexts[slot].layer
    start = slot * tables.active_count * polarisation_count
    p = load(work.p, slot)
    # The buckets count from the bits of the first root.
    origin_bits = 0.0 if work.contexts[slot].is_differential else work.bits[1]
    # With a term of gain g, a subband's |p|² and n each become constant + Re(g* linear) + |g|²
    # quadratic. `linear` has those two coefficients, and `reals` the constants and the quadratics.
    linear = work.complex_scratch
    reals = work.real_scratch
    store(reals, 0, inner(p, p))
    store(reals, 1, load(work.n, slot) + EPSILON)
    for _ in range(tables.candidate_count):
        row = pop_argmax(work.row_max_merit, merit_row_count)
        lane = work.row_best_lane[row]
        if not work.merit[row * LANES + lane] > 0:
            break
        work.merit[row * LANES + lane] = 0
        work.row_max_merit[row], work.row_best_lane[row] = find_max(load(work.merit, row * LANES))
        state = np.int64(np.uint32(row) % state_count)
        choice_and_chunk = np.uint32(row) // state_count
        choice = np.int64(choice_and_chunk // chunk_count)
        delay = np.int64(choice_and_chunk % chunk_count) * LANES + lane
        active_index = np.int64(work.shortlist[choice])

        # Try the `LANES` gains around the quadratic model's optimum, one in each lane.
        model_power = work.power[row * LANES + lane] / work.curvature[choice, state] ** 2
        model_gain = UNIT_GAIN - _GAIN_STEPS_PER_OCTAVE / 2 * math.log2(model_power)
        centre_gain = model_gain - _GAIN_BIAS_STEPS
        first_gain = int(min(max(centre_gain - (LANES // 2 - 1), 0), GAIN_COUNT - LANES))

        response = load(tables.delays, delay)
        first_row = active_index * polarisation_count
        last_row = first_row + polarisation_count - 1
        w = project_onto_state(
            tables, load(work.target, first_row), load(work.target, last_row), state
        )
        x = project_onto_state(
            tables, load(work.x, start + first_row), load(work.x, start + last_row), state
        )
        store(linear, 0, w * conj(response) * p * 2.0)
        store(linear, 1, x * conj(response) * 2.0)
        store(reals, 2, inner(w, w))
        store(reals, 3, compute_free_fraction(tables, work, layer, active_index, state))
        real, imag = load(tables.gain_real, first_gain), load(tables.gain_imag, first_gain)
        gain_power = real * real + imag * imag
        sgcs_sum = cosine_sum = real * 0.0
        for s in range(tables.subband_count):
            p_change = real * linear[0, 0, s] + imag * linear[0, 1, s] + gain_power * reals[2, s]
            n_change = real * linear[1, 0, s] + imag * linear[1, 1, s] + gain_power * reals[3, s]
            sgcs = (p_change + reals[0, s]) / (n_change + (reals[1, s] + np.float32(10 * EPSILON)))
            sgcs_sum += sgcs
            cosine_sum += sqrt_abs(sgcs)
        losses = 1.0 - sgcs_sum * (1 / tables.subband_count)
        cosine_losses = 2.0 - cosine_sum * (2 / tables.subband_count)
        guide_losses = losses + (cosine_losses - losses) * COSINE_WEIGHT

        bits_without_gain = spent_bits + work.beam_bits[active_index] + work.delay_bits[delay]
        bits_without_gain += work.state_bits[state]
        list_bits = load(work.gain_bits, first_gain) + bits_without_gain
        costs = guide_losses * (1.0 + (list_bits - spent_bits) * _LOSS_DECAY_PER_BIT)
        merits = select_if_positive(work.guide_loss[node] - guide_losses, _MERIT_OFFSET - costs)
        store(work.scores, 0, select_if_positive(max_bits - list_bits, merits))
        store(work.scores, LANES, losses)
        store(work.scores, 2 * LANES, guide_losses)
        for _ in range(_GAINS_PER_CANDIDATE):
            merit, lane = find_max(load(work.scores, 0))
            work.scores[lane] = 0
            loss = work.scores[LANES + lane]
            guide_loss = work.scores[2 * LANES + lane]
            bits = bits_without_gain + work.gain_bits[first_gain + lane]
            bucket = (bits - origin_bits) / tables.bucket_bits
            child = max(1 + ROOT_COUNT + int(bucket), node + 1)
            if not merit > 0 or child >= min(node + RING_SIZE, MAX_NODES):
                break
            # Lists in one bucket are compared at equal bits.
            bucket_decay = _LOSS_DECAY_PER_BIT * tables.bucket_bits
            cost = guide_loss * (1 + bucket_decay * (bucket + ROOT_COUNT - child))
            if cost < work.cost[child] - _COST_MARGIN:
                work.cost[child] = cost
                work.bits[child] = bits
                work.loss[child] = loss
                work.guide_loss[child] = guide_loss
                work.parent[child] = node
                work.active_index[child] = active_index
                term = work.terms[child]
                term[BEAM] = work.active_beams[active_index]
                term[DELAY] = delay
                term[POLARISATION] = state
                term[GAIN] = first_gain + lane
