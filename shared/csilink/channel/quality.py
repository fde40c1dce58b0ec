"""A precoded link's rate and CQI (TS 38.214, clause 5.2.2.1), behind an MMSE receiver."""

from functools import cache

import numpy as np

from csilink.arrays import Complex, Ints, Real
from csilink.jit import kernel

CQI_TABLE = (
    *((2, 78), (2, 193), (2, 449)),
    *((4, 378), (4, 490), (4, 616)),
    *((6, 466), (6, 567), (6, 666), (6, 772), (6, 873)),
    *((8, 711), (8, 797), (8, 885), (8, 948)),
)
"""Bits per symbol, and the code rate times 1024, of CQI 1 to 15: table 5.2.2.1-3."""
CQI_THRESHOLDS = (
    *(0.259, 0.530, 1.068, 1.771, 2.212, 2.712, 3.148, 3.743),
    *(4.287, 4.838, 5.355, 5.966, 6.592, 7.237, 7.637),
)
"""The mutual information, in bits per symbol, at which each CQI has 10% block errors in
`csilink.lab.coded_link`. `python tools/cqi_thresholds.py` measures them."""
_DIAGONAL_LOADING = 1 + 1e-13
"""Keeps the matrix invertible where a huge SNR meets a channel of lower rank."""
_MIN_DB = -30.0
_STEP_DB = 0.5
_TABULATED_DB = np.arange(_MIN_DB, 40.1, _STEP_DB)
_QUADRATURE_POINTS = 24
_MODULATIONS = (2, 4, 6, 8)
"""The modulation orders, in bits per symbol."""
_MODULATION_INDICES = np.array([_MODULATIONS.index(bits) for bits, _ in CQI_TABLE])
_CQI_VALUES = np.arange(1, len(CQI_TABLE) + 1, dtype=np.int64)
_THRESHOLD_ARRAY = np.array(CQI_THRESHOLDS)


def link_quality(effective: Complex, snr_db: Real) -> tuple[Real, Ints]:
    """Return the rate by which a UE compares precoders, and the wideband CQI that it reports.

    Args:
        effective: `h @ precoder`, `[sample, subband, ue_antenna, layer]`, where `h` has a mean
            gain of 1 between two antennas and the precoder's columns have unit norm.
        snr_db: `[sample]`, the BS's whole power over the noise. The layers share it equally.

    Returns:
        The Shannon rate in bit/s/Hz, summed over layers; and the highest CQI at which one codeword
        across all subbands and layers has at most 10% errors, or else 0. Each is `[sample]`.
    """
    sinr = mmse_sinr(effective, snr_db)
    information = _compute_information(sinr, _get_capacity_table())
    is_decodable = information[:, _MODULATION_INDICES] >= _THRESHOLD_ARRAY
    cqi = np.where(is_decodable, _CQI_VALUES, 0).max(axis=1)
    return np.log2(1 + sinr).sum(axis=(1, 2)) / sinr.shape[1], cqi


def mmse_sinr(effective: Complex, snr_db: Real) -> Real:
    """Return the SINR behind an MMSE receiver, `[sample, subband, layer]`.

    1 + SINR is the inverse of the layer's diagonal entry of (I + snr GᴴG / v)⁻¹, for v layers.
    The arguments are those of `link_quality`.
    """
    g = np.ascontiguousarray(effective, np.complex128)
    return _compute_mmse_sinr(g, np.full(len(g), snr_db, np.float64))


@kernel
def _compute_mmse_sinr(g: Complex, snr_db: Real) -> Real:
    """Run `mmse_sinr` on a contiguous complex128 effective channel."""
    samples, subbands, antennas, layers = g.shape
    sinr = np.empty((samples, subbands, layers))
    m = np.empty((layers, layers), np.complex128)
    for n in range(samples):
        snr = 10 ** (snr_db[n] / 10) / layers
        for s in range(subbands):
            for a in range(layers):
                for b in range(layers):
                    total = 0j
                    for t in range(antennas):
                        total += g[n, s, t, a].conjugate() * g[n, s, t, b]
                    m[a, b] = total * snr + (1.0 if a == b else 0.0)
                m[a, a] *= _DIAGONAL_LOADING
            # Invert m in place by Gauss-Jordan elimination.
            for a in range(layers):
                pivot = 1 / m[a, a].real
                m[a, a] = 1
                for c in range(layers):
                    m[a, c] *= pivot
                for b in range(layers):
                    if b != a:
                        factor = m[b, a]
                        m[b, a] = 0
                        for c in range(layers):
                            m[b, c] -= factor * m[a, c]
            for a in range(layers):
                sinr[n, s, a] = max(1 / m[a, a].real - 1, 0.0)
    return sinr


def compute_mutual_information(sinr: Real, bits: int) -> Real:
    """Return the BICM capacity of Gray-coded QAM with `bits` per symbol, as `[sample]`.

    It is the mean over the subbands and layers of `sinr[sample, subband, layer]`.
    """
    information = _compute_information(
        np.ascontiguousarray(sinr, np.float64), _get_capacity_table()
    )
    return information[:, _MODULATIONS.index(bits)]


@kernel
def _compute_information(sinr: Real, capacities: Real) -> Real:
    """Average `capacities[snr, modulation]` over the SINRs: `[sample, modulation]`."""
    samples, subbands, layers = sinr.shape
    information = np.zeros((samples, capacities.shape[1]))
    for n in range(samples):
        for s in range(subbands):
            for layer in range(layers):
                steps = (10 * np.log10(sinr[n, s, layer]) - _MIN_DB) / _STEP_DB
                steps = min(steps, len(capacities) - 1.0) if steps > 0 else 0.0
                index = min(int(steps), len(capacities) - 2)
                for modulation in range(capacities.shape[1]):
                    low, high = capacities[index, modulation], capacities[index + 1, modulation]
                    value = low + (steps - index) * (high - low)
                    information[n, modulation] += value / (subbands * layers)
    return information


@cache
def _get_capacity_table() -> Real:
    """Return the BICM capacity in bits per symbol, `[snr, modulation]`."""
    return np.column_stack([_compute_bicm_capacity(bits) for bits in _MODULATIONS])


def _compute_bicm_capacity(bits: int) -> Real:
    """Return a QAM's BICM capacity at each of `_TABULATED_DB`, in bits per symbol.

    A square QAM is two Gray-coded PAMs. Gauss-Hermite quadrature integrates over the noise.
    """
    pam_bits = bits // 2
    index = np.arange(1 << pam_bits)
    levels = (index - index.mean()) / index.std()
    noise, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    distances = 10 ** (_TABULATED_DB[:, None, None, None] / 20) * (levels[:, None] - levels)
    # [snr, noise, sent level, candidate level]
    likelihood = np.exp(-((distances + noise[:, None, None]) ** 2) / 2)
    gray_codes = index ^ (index >> 1)
    equivocation = np.zeros(likelihood.shape[:3])
    for bit_index in range(pam_bits):
        has_same_bit = ((gray_codes[:, None] ^ gray_codes) >> bit_index) & 1 == 0
        same_bit_likelihood = np.where(has_same_bit, likelihood, 0).sum(axis=3)
        equivocation += np.log2(likelihood.sum(axis=3) / same_bit_likelihood)
    capacity: Real = bits - 2 * equivocation.mean(axis=2) @ weights / weights.sum()
    return capacity
