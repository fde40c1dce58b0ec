"""Measure `CQI_THRESHOLDS` of csilink.channel.quality.

Usage: python tools/cqi_thresholds.py

Each CQI sends blocks at SNRs around its threshold, over Rayleigh channels of every rank, flat and
selective, whose layers are up to 25 dB apart. A probit fit of the errors against the mutual
information gives the point of 10%.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm
from sionna.phy import config

from csilink.arrays import Real
from csilink.channel.quality import CQI_TABLE, compute_mutual_information, mmse_sinr
from csilink.lab.coded_link import block_errors

BLOCKS_PER_RANK = 120
SNRS_DB = np.arange(-30.0, 90, 2)
TARGET_BLER = 0.1


def measure_threshold(cqi: int, rng: np.random.Generator) -> float:
    """Return the mutual information, in bits a symbol, at which `cqi` has `TARGET_BLER`."""
    bits, code_rate_x1024 = CQI_TABLE[cqi - 1]
    efficiency = bits * code_rate_x1024 / 1024
    information = []
    is_error = []
    for rank in (1, 2, 3, 4):
        h = rng.normal(size=(BLOCKS_PER_RANK, 13, 4, rank, 2)) @ [1, 1j]
        # Every third channel is flat.
        h[::3] = h[::3, :1]
        h *= 10 ** (-rng.uniform(0, 25, (len(h), 1, 1, rank)) / 20)
        curves = [
            compute_mutual_information(mmse_sinr(h, np.full(len(h), db)), bits) for db in SNRS_DB
        ]
        targets = efficiency + rng.uniform(0.08, 0.38, len(h)) * min(efficiency, 1.5) ** 0.5
        snr_db = np.array(
            [
                np.interp(target, curve, SNRS_DB)
                for target, curve in zip(targets, np.transpose(curves), strict=True)
            ]
        )
        information += [*compute_mutual_information(mmse_sinr(h, snr_db), bits)]
        is_error += [*block_errors(h, snr_db, cqi)]
    x = np.array(information)
    sign = np.where(is_error, -1, 1)

    def compute_negative_log_likelihood(parameters: Real) -> float:
        mean, log_deviation = parameters
        return float(-norm.logcdf(sign * (x - mean) / np.exp(log_deviation)).sum())

    mean, log_deviation = minimize(compute_negative_log_likelihood, [x.mean(), np.log(x.std())]).x
    return float(mean + norm.ppf(1 - TARGET_BLER) * np.exp(log_deviation))


config.seed = 0
generator = np.random.default_rng(0)
print([round(measure_threshold(cqi, generator), 3) for cqi in range(1, len(CQI_TABLE) + 1)])
