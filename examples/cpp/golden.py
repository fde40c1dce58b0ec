"""Print the golden vectors of the C++ client.

python examples/cpp/golden.py > examples/cpp/golden.txt
"""

import numpy as np

from csilink.channel.cell import Cell
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import synthesise
from csilink.codecs import load

codec = load("pathcode-12")
rng = np.random.default_rng(0)
pair = synthesise(shipped_paths("validation"), Cell(), 1, rng, ue_antennas=(2, 2))
h_dl, h_ul = (np.round(h / np.abs(h).max(), 3) for h in (pair.h_dl, pair.h_ul))
result = codec.feedback(h_dl, h_ul)
print(codec.name, "".join(map(str, np.unpackbits(result.payload)[: codec.bits])))
for array in (h_dl, h_ul, result.precoder):
    for row in array.reshape(-1, 32):
        print(*(f"({value.real:.4g},{value.imag:.4g})" for value in row))
