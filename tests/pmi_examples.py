"""PMIs and their UCI bits, derived by hand from TS 38.212 and 38.214, and seeded random reports."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from csilink.channel.cell import Cell
from csilink.codecs import load
from csilink.codecs.pipeline.pmi import Pmi
from support import draw_gaussian
from ts38214_reference import make_cell


@dataclass(frozen=True, kw_only=True)
class Example:
    """A report with CQI 11. `groups` are Part 2's, with a space between fields."""

    name: str
    cell: Cell
    rank: int | str
    pmi: Pmi
    part1: str
    groups: tuple[str, str, str]

    @property
    def codec(self):
        return load(self.name, self.cell, rank=self.rank)


EXAMPLE_CQI = 11
EXAMPLES = {
    "type1-two-ports": Example(
        name="type1",
        cell=make_cell(1, 1),
        rank="auto",
        pmi=Pmi(rank=1, i2=3),
        part1="0 1011",
        groups=("11", "", ""),
    ),
    # At rank 3 and 32 ports, i1,1 has only N1 O1 / 2 values.
    "type1-wideband": Example(
        name="type1",
        cell=make_cell(8, 2),
        rank=3,
        pmi=Pmi(rank=3, i1_1=9, i1_2=6, i1_3=1, i2=1),
        part1="1011",
        groups=("1001 110 01 1", "", ""),
    ),
    "type1-subband": Example(
        name="type1-subband",
        cell=make_cell(8, 2, subbands=5),
        rank="auto",
        pmi=Pmi(rank=2, i1_1=21, i1_2=6, i1_3=2, i2=[1, 0, 0, 1, 1]),
        part1="01 1011",
        groups=("10101 110 10", "1 0 1", "0 1"),
    ),
    "type1-mode-a": Example(
        name="type1",
        cell=make_cell(8, 3),
        rank=4,
        pmi=Pmi(rank=4, i1_1=30, i1_2=11, i1_3=3, i2=0),
        part1="1011",
        groups=("11110 1011 11 0", "", ""),
    ),
    "type1-mode-b": Example(
        name="type1-modeb-subband",
        cell=make_cell(8, 3, subbands=3),
        rank=2,
        pmi=Pmi(rank=2, i1_1=[1, 3], i1_2=[18, 6], i2=[[1, 2, 3], [0, 3, 2]]),
        part1="1011",
        groups=("01 11 10010 00110", "01 00 11 10", "10 11"),
    ),
    # L = 2, M = 3 and K0 = 6. The beams 1 and 3 give i1,2 = C(2, 2) + C(0, 1). The taps 0, 1 and
    # 11 give i1,6 = C(10, 2) + C(0, 1), and π = 0, 2, 1. The strongest coefficient, on beam 2, is
    # the second set bit. K_NZ = 4, so i1,8 has 2 bits, and group 1 has one coefficient.
    "etype2-rank1": Example(
        name="etype2-pc2",
        cell=make_cell(4, 1, subbands=12),
        rank=1,
        pmi=Pmi(
            rank=1,
            i1_1=[2, 0],
            i1_2=1,
            i1_5=0,
            i1_6=[45],
            i1_7=[[[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]],
            i1_8=[1],
            i2_3=[[13, 15]],
            i2_4=[[[0, 5, 7, 0], [3, 0, 0, 0], [0, 0, 0, 4]]],
            i2_5=[[[0, 2, 0, 0], [4, 0, 0, 0], [0, 0, 0, 15]]],
        ),
        part1="1011 011",
        groups=("10 001 01", "1101 101101 101 0010 0110 0001 10", "100 011 1111 0100 00"),
    ),
    # The second layer's taps 0, 2 and 5 give i1,6 = C(9, 2) + C(6, 1), and π = 0, 4, 10. The layers
    # alternate on tap 0. K_NZ = 7, so group 1 has 4 - 2 coefficients, and group 2 has 3.
    "etype2-rank2": Example(
        name="etype2-pc2",
        cell=make_cell(4, 1, subbands=12),
        rank="auto",
        pmi=Pmi(
            rank=2,
            i1_1=[2, 0],
            i1_2=1,
            i1_5=0,
            i1_6=[45, 42],
            i1_7=[
                [[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]],
                [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]],
            ],
            i1_8=[1, 3],
            i2_3=[[15, 13], [10, 15]],
            i2_4=[
                [[0, 7, 5, 0], [3, 0, 0, 0], [0, 0, 0, 4]],
                [[6, 0, 0, 7], [0, 2, 0, 0], [0, 0, 0, 0]],
            ],
            i2_5=[
                [[0, 0, 2, 0], [4, 0, 0, 0], [0, 0, 0, 15]],
                [[9, 0, 0, 0], [0, 12, 0, 0], [0, 0, 0, 0]],
            ],
        ),
        part1="01 1011 0110",
        groups=(
            "10 001 01 11",
            "1101 1010 101101 101010 110 101 1001 0010 01101001 0001 1000 0100 0",
            "100 011 010 1111 0100 1100 000",
        ),
    ),
    # K1 = 4, M = 2 and K0 = 4. The ports 0 and 3 give i1,2 = C(3, 2) + C(0, 1). The strongest
    # coefficient is on tap 1 and port 2, so i1,8 = 4 + 2.
    "fetype2": Example(
        name="fetype2-p8-pc5",
        cell=make_cell(8, 2),
        rank=1,
        pmi=Pmi(
            rank=1,
            i1_2=3,
            i1_7=[[[1, 0, 0, 1], [0, 0, 1, 0]]],
            i1_8=[6],
            i2_3=[[12, 15]],
            i2_4=[[[6, 0, 0, 1], [0, 0, 7, 0]]],
            i2_5=[[[5, 0, 0, 14], [0, 0, 0, 0]]],
        ),
        part1="1011 10",
        groups=("011 110", "1100 110 0101 1001 001", "001 1110 0"),
    ),
    # With alpha = 1 there is no i1,2, and with K_NZ = K1 M no bitmap.
    "fetype2-no-bitmap": Example(
        name="fetype2-p4-pc4",
        cell=make_cell(8, 2),
        rank=1,
        pmi=Pmi(
            rank=1,
            i1_2=0,
            i1_7=[[[1, 1, 1, 1]]],
            i1_8=[1],
            i2_3=[[15, 8]],
            i2_4=[[[2, 7, 4, 5]]],
            i2_5=[[[1, 0, 3, 6]]],
        ),
        part1="1011 11",
        groups=("01", "1000 010 0001", "100 101 0011 0110"),
    ),
}

_CODEBOOKS = {
    "type1": [(2, 1), (3, 2), (8, 2), (8, 3)],
    "type1-subband": [(4, 1), (16, 4)],
    "type1-modeb": [(8, 3)],
    "type1-modeb-subband": [(8, 4)],
    "etype2-pc1": [(2, 1)],
    "etype2-pc4": [(8, 2)],
    "etype2-pc6": [(8, 3)],
    "fetype2-p8-pc4": [(4, 2)],
    "fetype2-p16-pc6": [(8, 2)],
}
CONFIGURATIONS = [
    (name, n1_n2, rank)
    for name, arrays in _CODEBOOKS.items()
    for n1_n2 in arrays
    for rank in (1, 2, 3, 4, "auto")
]


def parse_bits(text):
    return np.array([int(digit) for digit in text.replace(" ", "")], np.uint8)


@cache
def draw_reports(name, n1_n2, rank, max_bits=None):
    """Return a codec and its result on 8 seeded channels, from low to high SNR and sparsity."""
    rng = np.random.default_rng(0)
    cell = make_cell(*n1_n2, subbands=9)
    shape = 8, cell.subbands, 4, cell.ports
    flat_channel = draw_gaussian(rng, 8, 1, 4, cell.ports)
    h_dl = flat_channel + np.geomspace(0.01, 2, 8)[:, None, None, None] * draw_gaussian(rng, *shape)
    codec = load(name, cell, rank=rank)
    snr_db = np.linspace(-25, 30, 8)
    h_ul = draw_gaussian(rng, *shape)
    return codec, codec.feedback(h_dl, h_ul, snr_db=snr_db, max_bits=max_bits, check=False)
