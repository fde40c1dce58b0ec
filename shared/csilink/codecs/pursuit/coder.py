"""An arithmetic coder under which each of a payload's 2^bits values decodes to a report.

The interval is a count of payloads. It is split in proportion to integer weights, and once the
payload's last bit is in use it is no longer scaled up. So a symbol costs its information and no
more, and near the end its subinterval may round to zero, which makes the report too long.

The same `code_*` functions write and read: each takes the symbol to write, and returns that symbol
or the one that it read.
"""

import math

from csilink.arrays import Ints
from csilink.codecs.pursuit.records import PROBABILITY_ONE, Index, Record
from csilink.jit import compiled

_MIN_INTERVAL_SIZE = 1 << 30
"""A smaller interval is doubled, for as long as the payload has bits left."""


@compiled
def narrow_interval(report: Record, start: Index, stop: Index) -> None:
    """Keep the interval's units from `start` up to `stop`, and renormalise it.

    An empty interval stays empty, which marks the report as too long.
    """
    size = stop - start
    position = report.position
    if report.is_reading:
        report.offset -= start
    elif size:
        carry = start << (-position & 7)
        byte = (position - 1) >> 3
        while carry:
            carry += report.payload[byte]
            report.payload[byte] = carry & 255
            carry >>= 8
            byte -= 1
    offset = report.offset
    while 0 < size < _MIN_INTERVAL_SIZE and position < report.bits:
        bit = report.payload[position >> 3] >> (7 - (position & 7)) & 1
        offset = 2 * offset + bit
        size *= 2
        position += 1
    report.interval_size = size
    report.position = position
    report.offset = offset if report.is_reading else 0


@compiled
def code_symbol(report: Record, weights: Ints, count: int, symbol: Index, field: int) -> Index:
    """Code one of `count` symbols with probabilities in proportion to `weights`.

    The weights must sum to less than 2^31. The cost is added to `report.field_bits[field]`.
    """
    size = report.interval_size
    total = 0
    for index in range(count):
        total += weights[index]
    cumulative = 0
    if report.is_reading:
        point = ((report.offset + 1) * total - 1) // size
        symbol = 0
        while cumulative + weights[symbol] <= point:
            cumulative += weights[symbol]
            symbol += 1
    else:
        for index in range(symbol):
            cumulative += weights[index]
    weight = weights[symbol]
    report.field_bits[field] += math.log2(total / weight)
    narrow_interval(report, size * cumulative // total, size * (cumulative + weight) // total)
    return symbol


@compiled
def code_uniform(report: Record, count: int, symbol: int) -> int:
    """Code one of `count` equally likely symbols."""
    size = report.interval_size
    if report.is_reading:
        symbol = ((report.offset + 1) * count - 1) // size
    narrow_interval(report, size * symbol // count, size * (symbol + 1) // count)
    return symbol


@compiled
def code_flag(report: Record, probability: int, flag: bool) -> bool:
    """Code a flag that is set with `probability` / `PROBABILITY_ONE`.

    A set flag gets at least the interval's first unit.
    """
    size = report.interval_size
    split = min(max(size * probability // PROBABILITY_ONE, 1), size)
    if report.is_reading:
        flag = report.offset < split
    narrow_interval(report, 0 if flag else split, split if flag else size)
    return flag


@compiled
def count_remaining_bits(report: Record) -> int:
    """Return the bits that the report can still hold, rounded down."""
    remaining_bits = report.bits - report.position
    size = report.interval_size
    while size > 1:
        remaining_bits += 1
        size >>= 1
    return int(remaining_bits)


@compiled
def close_report(report: Record) -> int:
    """Return the length of the shortest prefix whose every continuation lies in the interval.

    When writing, this moves the payload to the point with the shortest such prefix, followed by
    zeros.
    """
    window = 0
    for index in range(max(report.position - 32, 0), report.position):
        window = 2 * window + (report.payload[index >> 3] >> (7 - (index & 7)) & 1)
    for free_bits in range(31, -1, -1):
        block_size = 1 << free_bits
        mask = block_size - 1
        start = report.offset - (window & mask) if report.is_reading else -window & mask
        if start >= 0 and start + block_size <= report.interval_size:
            length: int = report.position - free_bits
            narrow_interval(report, start, start + block_size)
            return length
    return int(report.bits)
