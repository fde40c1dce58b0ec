"""The order of a report's fields and their adaptive weights, for writing, reading and search."""

import math

import numpy as np

from csilink.arrays import Array, Ints
from csilink.codecs.pursuit.coder import (
    close_report,
    code_flag,
    code_symbol,
    code_uniform,
    count_remaining_bits,
    narrow_interval,
)
from csilink.codecs.pursuit.records import (
    BEAM,
    DECAY_TERM_COUNT,
    DELAY,
    END,
    GAIN,
    GAIN_COUNT,
    MAX_BEAMS,
    MAX_TERMS,
    POLARISATION,
    PROBABILITY_ONE,
    TERM_FIELD_COUNT,
    UNIT_GAIN,
    Record,
)
from csilink.jit import compiled

_HALF_TERM_BITS = 6
"""A layer of a fixed-length report ends once it is within this many bits of its budget."""
_SINGLE_TERM_GAIN_LEVEL = 32
"""The `gain_level` of a layer that has only its first term."""


@compiled
def is_first_term(context: Record) -> bool:
    """Return whether the next term starts an independent layer, and so codes no delay or gain."""
    return bool(context.term_count == 0 and context.is_differential == 0)


@compiled
def _has_coded_gain(context: Record) -> bool:
    return bool(context.term_count > (0 if context.is_differential else 1))


@compiled
def get_end_probability(prior: Record, context: Record) -> int:
    """Return the probability that the layer ends before the next term, of `PROBABILITY_ONE`."""
    if not prior.is_variable_length and context.layer == prior.layer_count - 1:
        return 0
    row = 1 if _has_coded_gain(context) else 0
    return int(prior.end_probability[context.is_differential, row, context.last_gain])


@compiled
def compute_symbol_weights(prior: Record, context: Record, field: int, weights: Ints) -> int:
    """Fill `weights` for the next term's `field`, and return the number of its values."""
    is_differential = context.is_differential
    if field == BEAM:
        count = prior.beam_rows * prior.beam_columns
        floor = prior.beam_floor
        for beam in range(count):
            weights[beam] = context.beam_weights[beam] + floor
    elif field == DELAY:
        count = prior.delay_count
        for delay in range(count):
            weights[delay] = context.delay_weights[delay] + prior.delay_base[is_differential, delay]
    elif field == POLARISATION:
        count = prior.state_count
        row = min(context.layer, 1) if is_first_term(context) else 2
        for state in range(count):
            weights[state] = prior.polarisation_weights[row, state]
    else:
        count = GAIN_COUNT
        if _has_coded_gain(context):
            base_gain = context.last_gain
            term_count = min(context.term_count, DECAY_TERM_COUNT - 1)
            row = 2 + prior.decay_table[is_differential, term_count, base_gain]
        else:
            base_gain = context.gain_level if is_differential else 0
            row = is_differential
        start = np.uint64(GAIN_COUNT - base_gain)
        for gain in range(np.uint64(GAIN_COUNT)):
            tapered = prior.drop_weights[row, start + gain] * prior.taper[is_differential, gain]
            weights[gain] = (tapered + 255) >> 8
    return int(count)


@compiled
def update_context(prior: Record, before: Record, term: Ints, after: Record) -> None:
    """Write to `after` the context that follows `before` and `term`. They may be one record."""
    is_differential = before.is_differential
    is_first = is_first_term(before)
    gain = np.int64(term[GAIN])

    strength = prior.strength[is_differential, gain]
    retention = prior.retention[is_differential, 0]
    term_row, term_column = divmod(np.int64(term[BEAM]), prior.beam_columns)
    for row in range(prior.beam_rows):
        # Unsigned indices cannot wrap around, which lets the loops be vectorised.
        row_start = np.uint64(row * prior.beam_columns)
        kernel_row = row + prior.beam_rows - term_row
        kernel_start = np.uint64((2 * kernel_row + 1) * prior.beam_columns - term_column)
        for column in range(np.uint64(prior.beam_columns)):
            weight = before.beam_weights[row_start + column] * retention
            weight += prior.beam_kernel[kernel_start + column] * strength
            after.beam_weights[row_start + column] = np.int32(weight) >> 6

    retention = prior.retention[is_differential, 1]
    kernel_start = np.uint64(prior.delay_count - term[DELAY])
    for delay in range(np.uint64(prior.delay_count)):
        added = 0 if is_first else prior.delay_kernel[kernel_start + delay]
        retained = np.int32(before.delay_weights[delay] * retention) >> 6
        after.delay_weights[delay] = retained + added

    after.last_gain = 0 if is_first else max(before.last_gain, gain)
    if not is_differential:
        after.gain_level = _SINGLE_TERM_GAIN_LEVEL if is_first else after.last_gain
    elif before.term_count:
        after.gain_level = before.gain_level
    else:
        after.gain_level = (before.gain_level + gain) // 2
    after.is_differential = is_differential
    after.layer = before.layer
    after.term_count = before.term_count + 1


@compiled
def compute_reserved_bits(prior: Record, report: Record) -> int:
    """Return the remaining bits at which a layer that starts here must end, or -1 for no limit.

    It gets an eighth more than each later layer, which has fewer dimensions left to describe.
    """
    later_count = prior.layer_count - 1 - report.context.layer
    if prior.is_variable_length or not later_count:
        return -1
    later_bits = count_remaining_bits(report) * 8 * later_count // (8 * later_count + 9)
    return int(later_bits + _HALF_TERM_BITS)


@compiled
def code_layer(prior: Record, report: Record, term_count: int, weights: Ints) -> bool:
    """Write the first `term_count` of `report.terms`, or read a layer into them.

    Args:
        weights: Scratch memory for `MAX_BEAMS` values.

    Returns:
        Whether the terms fit in the report.
    """
    context = report.context
    reserved_bits = compute_reserved_bits(prior, report)
    while report.interval_size and context.layer < prior.layer_count:
        index = context.term_count
        is_first = is_first_term(context)
        if not is_first:
            if index == MAX_TERMS or count_remaining_bits(report) <= reserved_bits:
                return bool(index >= term_count)
            end_probability = get_end_probability(prior, context)
            is_end = code_flag(report, end_probability, index >= term_count)
            if end_probability:
                probability = end_probability if is_end else PROBABILITY_ONE - end_probability
                report.field_bits[END] += math.log2(PROBABILITY_ONE / probability)
            if is_end:
                break
        term = report.terms[index]
        for field in range(TERM_FIELD_COUNT):
            if is_first and field == DELAY:
                term[field] = 0
            elif is_first and field == GAIN:
                term[field] = UNIT_GAIN
            elif report.interval_size:
                count = compute_symbol_weights(prior, context, field, weights)
                term[field] = code_symbol(report, weights, count, np.int64(term[field]), field)
        update_context(prior, context, term, context)
    return bool(report.interval_size)


@compiled
def code_headers(priors: Array, reports: Array, differential_probability: int) -> None:
    """Start each report's coder, and write or read the flags and the header before its layers.

    Args:
        differential_probability: 0 outside a stream, where the differential flag is not coded.
    """
    prior = priors[0]
    for sample in range(len(reports)):
        report = reports[sample]
        context = report.context
        narrow_interval(report, np.int64(0), np.int64(1))
        if differential_probability:
            flag = context.is_differential != 0
            context.is_differential = code_flag(report, differential_probability, flag)
        if context.is_differential:
            continue
        if prior.fine_probability:
            report.is_fine = code_flag(report, prior.fine_probability, report.is_fine != 0)
        for field in range(len(report.header)):
            count = prior.header_sizes[report.is_fine, field]
            report.header[field] = code_uniform(report, count, report.header[field])


@compiled
def code_layers(priors: Array, reports: Array, term_counts: Ints) -> None:
    """Write or read each report's current layer. To read, pass `term_counts` of 0."""
    weights = np.empty(MAX_BEAMS, np.int32)
    for sample in range(len(reports)):
        code_layer(priors[0], reports[sample], term_counts[sample], weights)


@compiled
def close_reports(reports: Array) -> Ints:
    """Run `close_report` on each report, and return their lengths in bits."""
    lengths = np.empty(len(reports), np.int64)
    for sample in range(len(reports)):
        lengths[sample] = close_report(reports[sample])
    return lengths
