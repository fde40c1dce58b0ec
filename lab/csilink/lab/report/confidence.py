"""95% confidence intervals of a mean, over samples that are correlated within a site."""

import numpy as np
from scipy.special import stdtrit

from csilink.arrays import Array, Real, compute_nanmean

_UPPER_QUANTILE = 0.975


def assign_clusters(site: Array | None, sample_count: int) -> Array:
    """Return each sample's cluster index, `[sample]`. Different clusters count as independent.

    With several sites, each site is a cluster. Otherwise each sample is.
    """
    if site is not None:
        site_index = np.unique(site, return_inverse=True)[1]
        if site_index.any():
            return site_index
    return np.arange(sample_count)


def compute_margin(values: Real, site: Array | None) -> float:
    """Return the half-width of the 95% interval of the mean of `values`, which is `[sample]`.

    It is Student's t quantile times the cluster-robust standard error, which sums the residuals
    within each cluster before squaring them. With fewer than two clusters it is NaN.
    """
    residuals = values.astype(np.float64) - compute_nanmean(values)
    cluster_sums = np.bincount(assign_clusters(site, len(values)), residuals)
    cluster_count = len(cluster_sums)
    degrees_of_freedom = cluster_count - 1
    if degrees_of_freedom < 1:
        return np.nan
    variance_of_sum = np.sum(cluster_sums**2) * cluster_count / degrees_of_freedom
    standard_error = np.sqrt(variance_of_sum) / len(values)
    return float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * standard_error)


def compute_sgcs_interval(sgcs: Real, site: Array | None) -> tuple[float, float]:
    """Return the 95% interval of the mean of `sgcs`, which is `[sample]`, clipped to 0 to 1."""
    mean = compute_nanmean(sgcs)
    margin = compute_margin(sgcs, site)
    return max(mean - margin, 0), min(mean + margin, 1)
