"""The UE's trellis search for the terms of one layer. Nothing here is part of the format.

A list of terms sums to a layer x. Its SGCS against the target w is the mean over subbands of
|p|²/n, with p = wᴴx and n = |x|², and its *loss* is 1 - SGCS. SGCS has no gradient on a subband
where it is zero, as where two eigenmodes lead in turn. So lists are ranked by a *guide loss*, which
mixes in the unsquared cosine.

A *node* of the trellis holds the best list so far in one *bucket*, a narrow range of bit counts, as
its last term and its parent node. Node 0 is the empty list, and the *roots* after it are the best
first terms of an independent layer. The search runs as follows:

1. `load_ports` removes the header's rotation and the earlier layers from the target.
   `select_active_beams` limits the search to the *active* beams, which hold most of the residual.
2. `_fill_trellis` visits the nodes by ascending bits, and prunes those that a shorter one beats. A
   term always adds bits, so a node is final by the time that it is visited.
3. For each other node, `compute_node_state` derives p, n and x from its parent's.
   `rate_candidates` rates beams, delays and polarisations by a quadratic model of SGCS.
   `extend_node` scores the best of those exactly at 16 gains, and each new list replaces the one in
   its bucket if it is better.
4. Bit counts up to here are floating-point estimates. `_write_best_list` runs the real arithmetic
   coder on the best few lists, and keeps the best that fits.
"""

import math

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.pursuit.candidates import (
    MIN_TERM_BITS,
    compute_field_bits,
    extend_node,
    rate_candidates,
    seed_root_nodes,
)
from csilink.codecs.pursuit.coder import close_report
from csilink.codecs.pursuit.nodes import (
    compute_node_state,
    load_ports,
    pop_argmax,
    select_active_beams,
)
from csilink.codecs.pursuit.records import (
    GAIN,
    MAX_TERMS,
    PROBABILITY_ONE,
    TERM_FIELD_COUNT,
    Index,
    Record,
)
from csilink.codecs.pursuit.syntax import (
    code_layer,
    compute_reserved_bits,
    get_end_probability,
    is_first_term,
)
from csilink.codecs.pursuit.workspace import (
    EPSILON,
    INFINITE_COST,
    MAX_NODES,
    RING_SIZE,
    ROOT_COUNT,
)
from csilink.jit import compiled

OVERRUN_BITS = 4.0
"""The last layer's lists may exceed the report by this many bits, and still fit one time in 16."""
EARLY_STOP_BITS = 30.0
"""At variable length, the search stops this many bits past the best list so far."""
_TYPICAL_TERM_BITS = 14.0
_MAX_TRIALS = 16
"""The number of lists that are written, provided that one of them fits."""
_ESTIMATE_MARGIN_BITS = 2.0
"""How much shorter than its estimate a written list may be."""
_EXCESS_LOSS_WEIGHT = 20
_DUPLICATE_WINDOW = 8
_DUPLICATE_TOLERANCE = 2e-6
"""A node duplicates one of the `_DUPLICATE_WINDOW` before it if their losses are this close."""
_VARIABLE_BUDGET_FACTOR = 1.25
"""At variable length, a layer may take this multiple of an equal split of the remaining bits."""
_MIN_LATER_FRACTION = 0.6
"""At fixed length, the later layers keep at least this fraction of an equal split."""
_LATER_SLOPE_RATIO = 0.3
"""The value of a spare bit to a later layer, relative to this layer's loss per bit."""
_MIN_LAGRANGE_MULTIPLIER = 1e-7
"""Breaks ties in favour of the shorter list."""


@compiled
def _compute_capacity(report: Record) -> float:
    """Return the bits that the report can still hold, with their fraction."""
    return float(report.bits - report.position + math.log2(report.interval_size))


@compiled
def _compute_objective(
    report: Record, loss: float, bits: float, lagrange_multiplier: float
) -> float:
    """Return the rate-distortion cost that the UE minimises.

    Until the layer is written, `report.loss` is a limit, and any loss beyond it is penalised.
    """
    excess_loss = max(loss - report.loss[report.context.layer], 0)
    return float(loss + lagrange_multiplier * bits + _EXCESS_LOSS_WEIGHT * excess_loss)


@compiled
def _fill_trellis(
    prior: Record, tables: Record, work: Record, report: Record, budget_bits: float, max_bits: float
) -> int:
    """Extend the lists below `budget_bits` to at most `max_bits`, and return the node count."""
    node_count = min(ROOT_COUNT + 2 + int(max_bits / tables.bucket_bits), MAX_NODES)
    for node in range(node_count):
        work.cost[node] = INFINITE_COST
        work.end_flag_bits[node] = 0
    work.contexts[0] = report.context
    work.cost[0] = work.bits[0] = 0
    min_guide_loss = INFINITE_COST
    best_objective = INFINITE_COST
    best_bits = 0.0
    for node in range(node_count):
        loss = np.float64(work.loss[node])
        bits = np.float64(work.bits[node])
        if work.cost[node] == INFINITE_COST or (bits >= budget_bits and node):
            continue
        is_pruned = work.guide_loss[node] > min_guide_loss * tables.prune_ratio or (
            prior.is_variable_length and bits > best_bits + EARLY_STOP_BITS
        )
        for earlier in range(max(node - _DUPLICATE_WINDOW, 1), node):
            is_duplicate = abs(work.loss[earlier] - loss) < _DUPLICATE_TOLERANCE
            is_pruned |= work.cost[earlier] < INFINITE_COST and is_duplicate
        if is_pruned and node > ROOT_COUNT:
            # Near the budget it stays as a list to write, in case the better ones do not fit.
            if prior.is_variable_length or bits < budget_bits - _TYPICAL_TERM_BITS:
                work.cost[node] = INFINITE_COST
            continue

        if node:
            compute_node_state(prior, tables, work, node)
        context = work.contexts[node % RING_SIZE]
        compute_field_bits(prior, tables, work, context)
        if is_first_term(context):
            layer_bits = _compute_capacity(report) / (prior.layer_count - context.layer)
            seed_root_nodes(prior, tables, work, layer_bits)
            continue
        min_guide_loss = min(min_guide_loss, work.guide_loss[node])
        end_probability = get_end_probability(prior, context) / PROBABILITY_ONE
        if end_probability > 0:
            work.end_flag_bits[node] = -math.log2(end_probability)
            ended_bits = bits + work.end_flag_bits[node]
            objective = _compute_objective(report, loss, ended_bits, tables.lagrange_multiplier)
            if objective < best_objective:
                best_objective = objective
                best_bits = bits
            bits -= math.log2(1 - end_probability)
        remaining_bits = max_bits - bits
        if remaining_bits > MIN_TERM_BITS and context.term_count < MAX_TERMS and loss > 4 * EPSILON:
            row_count = rate_candidates(prior, tables, work, node % RING_SIZE, remaining_bits)
            extend_node(prior, tables, work, node, bits, max_bits, row_count)
    return node_count


@compiled
def _backtrack_terms(work: Record, node: Index, report: Record) -> int:
    """Copy a node's list to `report.terms` by descending gain, and return its length.

    The first term of an independent layer stays first.
    """
    terms = report.terms
    term_count = 0
    while node:
        is_first = not work.parent[node] and not report.context.is_differential
        index = term_count
        while index and (is_first or terms[index - 1, GAIN] >= work.terms[node, GAIN]):
            for field in range(TERM_FIELD_COUNT):
                terms[index, field] = terms[index - 1, field]
            index -= 1
        for field in range(TERM_FIELD_COUNT):
            terms[index, field] = work.terms[node, field]
        term_count += 1
        node = np.int64(work.parent[node])
    return term_count


@compiled
def _write_best_list(
    prior: Record, work: Record, report: Record, node_count: int, lagrange_multiplier: float
) -> None:
    """Write the most promising lists, and leave the best that fits in `work.trials[1]`.

    If none fits, the report is unchanged, and its zeros will be read as some term.
    """
    layer = report.context.layer
    work.trials[1] = report
    work.trials[1].loss[layer] = 1
    # From here on `work.cost` is the negated objective, so that `pop_argmax` yields the best node.
    for node in range(node_count):
        if work.cost[node] < INFINITE_COST and (node or report.context.is_differential):
            loss = np.float64(work.loss[node])
            bits = np.float64(work.bits[node] + work.end_flag_bits[node])
            work.cost[node] = -_compute_objective(report, loss, bits, lagrange_multiplier)
        else:
            work.cost[node] = -INFINITE_COST
    best_objective = INFINITE_COST
    for attempt in range(node_count):
        node = pop_argmax(work.cost, node_count)
        loss = np.float64(work.loss[node])
        min_bits = work.bits[node] + work.end_flag_bits[node] - _ESTIMATE_MARGIN_BITS
        lower_bound = _compute_objective(report, loss, min_bits, lagrange_multiplier)
        has_result = best_objective < INFINITE_COST
        if has_result and (attempt >= _MAX_TRIALS or lower_bound >= best_objective):
            break
        if not (node or report.context.is_differential):
            break
        work.trials[0] = report
        trial = work.trials[0]
        if not code_layer(prior, trial, _backtrack_terms(work, node, trial), work.weights):
            continue
        if prior.is_variable_length and layer == prior.layer_count - 1:
            close_report(trial)
        written_bits = _compute_capacity(report) - _compute_capacity(trial)
        objective = _compute_objective(report, loss, written_bits, lagrange_multiplier)
        if objective < best_objective:
            best_objective = objective
            trial.loss[layer] = loss
            work.trials[1] = trial


@compiled
def search_layer(
    priors: Array,
    table_records: Array,
    workspaces: Array,
    beams: Complex,
    reports: Array,
    vectors: Complex,
    phasors: Complex,
    frames: Complex,
) -> None:
    """Find and write the current layer of each report.

    Args:
        priors, table_records, workspaces: Arrays of one record each.
        beams: `[beam, element]`, conjugated.
        vectors: `[sample, vector, subband, port]`: the target, the layer that a differential
            report starts from, and the earlier layers.
        phasors: `[sample, element]`, which remove the header's grid offsets.
        frames: `[sample, frame axis, polarisation]`, which rotate to the header's frame.
    """
    prior = priors[0]
    tables = table_records[0]
    work = workspaces[0]
    for sample in range(len(reports)):
        report = reports[sample]
        layer = report.context.layer
        load_ports(tables, work, vectors[sample], phasors[sample], frames[sample], layer)
        select_active_beams(prior, tables, work, beams, layer)

        capacity = _compute_capacity(report)
        later_count = prior.layer_count - 1 - layer
        if not later_count:
            budget_bits = max_bits = capacity + OVERRUN_BITS
        elif prior.is_variable_length:
            budget_bits = max_bits = _VARIABLE_BUDGET_FACTOR * capacity / (later_count + 1)
        else:
            budget_bits = capacity - compute_reserved_bits(prior, report) - 1
            later_fraction = _MIN_LATER_FRACTION * later_count / (later_count + 1)
            max_bits = min(budget_bits + _TYPICAL_TERM_BITS, capacity * (1 - later_fraction))
        node_count = _fill_trellis(prior, tables, work, report, budget_bits, max_bits)

        if prior.is_variable_length:
            lagrange_multiplier = tables.lagrange_multiplier
        elif later_count:
            min_loss = 1.0
            for node in range(node_count):
                if work.cost[node] < INFINITE_COST:
                    min_loss = min(min_loss, work.loss[node])
            slope = _LATER_SLOPE_RATIO * min_loss / max(budget_bits, _TYPICAL_TERM_BITS)
            lagrange_multiplier = slope + _MIN_LAGRANGE_MULTIPLIER
        else:
            lagrange_multiplier = _MIN_LAGRANGE_MULTIPLIER
        _write_best_list(prior, work, report, node_count, lagrange_multiplier)
        reports[sample] = work.trials[1]
