"""A slow decoder, written from docs/pursuit-format.md, that shares only prior.json with csilink.

Short functions and single letters have the names of that page's formulas.
"""

import json
import math
from fractions import Fraction
from importlib.resources import files
from statistics import median_low
from types import SimpleNamespace

import numpy as np

_CONSTANTS = json.loads((files("csilink.codecs.pursuit") / "prior.json").read_text())
BEAM, DELAY, POLARISATION, GAIN, END = (SimpleNamespace(**each) for each in _CONSTANTS.values())
NOMINAL_BITS = (24, 32, 44, 62, 90, 128, 180, 250)
MAX_BITS = (64, 96, 128, 192, 256, 384, 512, 768)
COARSE = {
    0: (2, 1, 6),
    24: (3, 2, 6),
    40: (4, 2, 8),
    60: (6, 2, 8),
    120: (8, 3, 8),
    240: (16, 4, 8),
}
DROPS = np.arange(-96, 96)


def signed(n):
    return (np.arange(n) + n // 2) % n - n // 2


def bell(x, s):
    t = 1 / (1 + (x / s) * (x / s))
    return t * t


def quantize(v, w=1):
    n = np.rint(v / v.max() * 65536).astype(np.int64)
    return n * round(w * 65536) // n.sum()


def power(x, k):
    return math.prod([x] * k, start=1.0)


def mul(x, y):
    return np.rint(x * y / 16384)


def circle(k):
    return np.rint(16384 * np.exp(2j * np.pi * (k % 4096) / 4096))


def phasor(n, d):
    return circle((8192 * n + d) // (2 * d))


class Interval:
    """The arithmetic decoder. `low` is the interval's start, which only `compute_length` needs."""

    def __init__(self, payload, bits):
        self.bits = np.unpackbits(payload)[:bits].tolist()
        self.size = 1
        self.offset = 0
        self.low = 0
        self.position = 0
        self.narrow(0, 1)

    def narrow(self, start, stop):
        self.size = stop - start
        self.offset = self.offset - start
        self.low = self.low + start
        while self.size < 2**30 and self.position < len(self.bits):
            self.size = 2 * self.size
            self.low = 2 * self.low
            self.offset = 2 * self.offset + self.bits[self.position]
            self.position = self.position + 1

    def read_symbol(self, weights):
        sums = np.cumsum([0, *weights], dtype=np.int64)
        edges = (self.size * sums // sums[-1]).tolist()
        index = next(i for i, edge in enumerate(edges[1:]) if self.offset < edge)
        self.narrow(edges[index], edges[index + 1])
        return index

    def read_flag(self, probability):
        split = max(self.size * probability // 65536, 1)
        is_set = self.offset < split
        self.narrow(*((0, split) if is_set else (split, self.size)))
        return is_set

    def count_remaining_bits(self):
        return len(self.bits) - self.position + self.size.bit_length() - 1

    def compute_length(self):
        for length in range(self.position + 1):
            block = 1 << self.position - length
            start = (self.low + self.offset) // block * block
            if self.low <= start and start + block <= self.low + self.size:
                return length
        raise AssertionError("a payload lies in its interval")


class Decoder:
    """Decodes one user's reports. With `stream`, a report may be differential."""

    def __init__(self, name, cell, rank, stream):
        size = name.removeprefix("pursuit-")
        self.cell = cell
        self.rank = rank
        self.stream = stream
        self.k = int(size[1:]) if size[0] == "q" else 0
        self.bits = min(MAX_BITS[self.k - 1] * rank, 1024) if self.k else int(size)
        nominal_bits = NOMINAL_BITS[self.k - 1] * rank if self.k else self.bits
        self.coded = min(rank, max(cell.ports - 1, 1))
        counts = (2, cell.rows), (4, cell.columns), (2, cell.subbands)
        self.v, self.h, self.d = (times * n if n > 1 else 1 for times, n in counts)
        steps = np.diff(cell.subband_hz)
        self.band = median_low(steps) * cell.subbands if len(steps) else 1

        self.has_field = cell.rows > 1, cell.columns > 1, cell.polarisations > 1
        coarse = np.where(
            self.has_field, COARSE[max(u for u in COARSE if u <= nominal_bits)], 1
        ).tolist()
        capacity = 3 * 2 ** max(nominal_bits - 4 * (self.coded - 1), 0) // (4 * self.v * self.h)
        is_single = 256 * math.prod(coarse) > capacity
        self.headers = (
            [self.allocate_sizes(capacity)]
            if is_single
            else [coarse, self.allocate_sizes(capacity // 16)]
        )
        self.fine = 0
        self.header = [0, 0, 0]
        self.level = [0] * rank
        self.beams = np.zeros((self.v, self.h), np.int64)
        self.delays = np.zeros(self.d, np.int64)
        self.start = np.zeros((rank, cell.subbands, cell.ports), complex)

    def allocate_sizes(self, n):
        sizes = [1, 1, 1]
        while True:
            losses = 4 / sizes[0] ** 2, 1 / sizes[1] ** 2, 12 / sizes[2]
            grown = [math.prod(sizes) // size * (size + 1) for size in sizes]
            growable = [
                i
                for i in range(3)
                if self.has_field[i] and sizes[i] < (16, 8, 256)[i] and grown[i] <= n
            ]
            if not growable:
                return sizes
            sizes[max(growable, key=lambda i: (losses[i], i))] += 1

    def decode(self, payload):
        """Return the layers `[layer, subband, port]` as integers, and the report's length."""
        coder = Interval(payload, self.bits)
        self.is_differential = self.stream and coder.read_flag(16384)
        if not self.is_differential:
            self.fine = len(self.headers) > 1 and coder.read_flag(4096)
            self.header = [coder.read_symbol([1] * size) for size in self.headers[self.fine]]
            self.beams = 0 * self.beams
            self.delays = 0 * self.delays
            self.start = 0 * self.start
        layers = []
        for layer in range(self.rank):
            terms = list(self.read_terms(coder, layer)) if layer < self.coded else []
            x = self.start[layer] * round(16384 * math.sqrt(self.cell.rows * self.cell.columns))
            x = np.rint(sum((self.build_term(*term) for term in terms), x) / 65536)
            layers.append([orthonormalise(x[s], [e[s] for e in layers]) for s in range(len(x))])
        layers = np.array(layers)
        extrapolated = np.rint(
            layers + (layers - self.start) * (3 / 8 if self.is_differential else 0)
        )
        self.start = extrapolated.view(float).clip(-32767, 32767).view(complex)
        return layers, coder.compute_length() if self.k else self.bits

    def read_terms(self, coder, layer):
        later = self.coded - 1 - layer
        is_differential = self.is_differential
        reserved_bits = (
            coder.count_remaining_bits() * 8 * later // (8 * later + 9) + 6
            if later and not self.k
            else -1
        )
        last = 0
        for terms in range(128):
            first = terms == 0 and not is_differential
            opening = terms == (0 if is_differential else 1)
            if not first and (
                coder.count_remaining_bits() <= reserved_bits
                or coder.read_flag(self.get_end_probability(later, opening, last))
            ):
                return
            floor = 1 + round(BEAM.floor * 65536 / (self.v * self.h))
            row, column = divmod(coder.read_symbol(self.beams.ravel() + floor), self.h)
            delay = 0 if first else coder.read_symbol(self.delays + self.compute_delay_base())
            o = POLARISATION.other
            m = POLARISATION.mixed
            if first:
                o, m = (POLARISATION.layer_other, POLARISATION.layer_mixed) if layer else (0, 0)
            states = [round(256 * each) for each in (1, o, m, m, m, m)]
            state = coder.read_symbol(states if self.has_field[2] else states[:1])
            gain = (
                8
                if first
                else coder.read_symbol(
                    self.compute_gain_weights(terms, opening, last, self.level[layer])
                )
            )
            self.update_context(row, column, None if first else delay, gain)
            last = 0 if first else gain
            if not is_differential:
                self.level[layer] = 32 if first else last
            elif terms == 0:
                self.level[layer] = (self.level[layer] + gain) // 2
            yield row, column, delay, state, gain

    def compute_delay_base(self):
        taps = signed(self.d) / 2
        skewed = np.where(taps > 0, taps * DELAY.skew, taps / DELAY.skew)
        base = 1 + quantize(
            np.ones(self.d), DELAY.floor_update if self.is_differential else DELAY.floor
        )
        base += quantize(bell(skewed, DELAY.near_taps), DELAY.near)
        return base + quantize(bell(skewed * 1e6 / self.band, DELAY.far_us), DELAY.far)

    def compute_gain_weights(self, terms, opening, last, level):
        g = np.arange(96)
        c = GAIN
        if opening:
            base = 0
            centre = c.second
            above = c.second_above
            below = c.second_below
            if self.is_differential:
                base = level
                centre = -c.update
                above = c.update_above
                below = c.update_below
            b = bell(DROPS - centre, np.where(centre > DROPS, above, below))
            table = quantize(b * b) + 1
        else:
            base = last
            n = min(terms, 63)
            m = c.pace / 4 + (c.pace_early + c.pace_so_far * max(last - 8, 0)) / n
            m = c.update_pace + c.update_early / n if self.is_differential else m
            pace = power(1.1, sum(power(1.1, k) / 2 < m for k in range(47))) / 2
            t = 1 / (1 + (DROPS[96:] + 0.5) / (7 * pace))
            for _ in range(3):
                t = t * t
            table = np.concatenate([0 * g, quantize(t) + 1])
        taper = 256
        if self.k:
            steep = np.array([power(1.35, i) for i in range(96)])
            steep = steep / power(c.taper_quality, self.k - 1) * 0.001
            taper = np.rint(
                256 / (1 + (c.taper_update if self.is_differential else c.taper) * steep)
            )
        return (table[96 + g - base] * np.maximum(taper, 1).astype(np.int64) + 255) >> 8

    def get_end_probability(self, later, opening, last):
        if not self.k:
            return 512 if later else 0
        weakness = power(1 + END.gain, last) / power(END.quality, self.k - 1)
        odds = (END.update if self.is_differential else END.fresh) * weakness
        if opening:
            lone = 1 / power(END.lone_quality, self.k - 1)
            odds = (END.empty if self.is_differential else END.lone) * lone
        odds = 1 / (1 / odds + 1 / END.most)
        return min(max(round(65536 * (odds / (1 + odds))), 64), 65472)

    def update_context(self, row, column, delay, gain):
        i = abs(signed(self.v))
        j = abs(signed(self.h))
        cell = self.cell
        near = np.array([getattr(BEAM, str(step), 0) for step in j])
        horizontal = np.rint(near * 65536) + quantize(np.ones(self.h), BEAM.around)
        horizontal += quantize(bell(j / (self.h * cell.column_spacing), BEAM.far_sine), BEAM.far)
        vertical = BEAM.up * bell(i / (self.v * cell.row_spacing), BEAM.up_sine) + BEAM.up_floor
        kernel = np.roll(
            quantize(np.outer(np.where(i, vertical, 1), horizontal)), (row, column), (0, 1)
        )
        fades = (each.fade_update if self.is_differential else each.fade for each in (BEAM, DELAY))
        keep = [min(round(64 / (1 + fade)), 63) for fade in fades]
        strength = max(round(64 / (1 + BEAM.weak * max(gain - 8, 0))), 1)
        strength = round(64 * BEAM.update) if self.is_differential else strength
        self.beams = (self.beams * keep[0] + kernel * strength) >> 6
        self.delays = self.delays * keep[1] >> 6
        if delay is not None:
            kernel = quantize(bell(signed(self.d) / 2, DELAY.beside_taps), DELAY.beside)
            self.delays += np.roll(kernel, delay)

    def build_term(self, row, column, delay, state, gain):
        cell = self.cell
        a, b, frames = self.headers[self.fine]
        row_offset, column_offset, frame = self.header
        r, c = (2 * np.arange(n) - n + 1 for n in (cell.rows, cell.columns))
        vertical = phasor(
            ((row * a + row_offset) * 4 + (frame + 2 * column_offset) % 4) * r, 8 * self.v * a
        )
        horizontal = phasor((column * b + column_offset) * c, 2 * self.h * b)
        odd_power = 16384**2 * frame // max(frames - 1, 1)
        even = math.isqrt(16384**2 - odd_power)
        odd = mul(math.isqrt(odd_power), circle(1565 * frame))
        u = mul(11585, even + odd)
        v = mul(11585, even - odd)
        x, y = [(16384, 0), (0, 16384), *((11585, 11585 * z) for z in (1, 1j, -1, -1j))][state]
        weights = np.rint(np.array([x * u - y * v.conj(), x * v + y * u.conj()]) / 16384)
        weights = weights if self.has_field[2] else np.array([16384])
        beam = mul(mul(weights[:, None], horizontal)[..., None], vertical)
        hz = np.array(cell.subband_hz)
        position = (hz - (hz[0] + hz[-1]) / 2) / (self.band * 2)
        shape = circle(np.rint(signed(self.d)[delay] * position % 1 * 4096))
        size = round(16384 * Fraction(15, 16) ** (gain - 8))
        return np.outer(mul(mul(size, circle(1565 * (gain - 8))), shape), beam)


def orthonormalise(x, earlier):
    ports = len(x)
    for y, min_energy in [
        (x, 256 * ports),
        *((e, 2**28 // (2 * ports)) for e in 16384 * np.eye(ports)),
    ]:
        for e in earlier:
            y = y - mul(np.rint(np.vdot(e, y) / 16384), e)
        energy = np.vdot(y, y).real
        if energy >= min_energy:
            return np.rint(y * round(2**50 / round(math.sqrt(energy * 65536))) / 2**28) + 0j
    raise AssertionError("some port lies outside the earlier layers")
