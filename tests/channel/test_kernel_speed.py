"""A hand-written kernel stays only while it has twice NumPy's speed, at batch 1 or at batch 256.

`pytest -m soak -s tests/channel/test_kernel_speed.py` prints the ratios.
"""

import time
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from csilink.arrays import normalise_gain
from csilink.channel.cell import PRESETS
from csilink.channel.layers import orthonormal, singular_vectors
from csilink.channel.paths import shipped_paths
from csilink.channel.quality import mmse_sinr
from csilink.channel.sgcs import compute_sgcs
from csilink.channel.subbands import compute_subband_sizes, to_subbands
from csilink.channel.synthesis import synthesise
from support import draw_gaussian

CELL = PRESETS["panel8x2"]
BATCHES = (1, 256)
SNR_DB = 10.0


def compute_singular_vectors_in_numpy(h, rank):
    h = h.astype(np.complex128)
    left = np.linalg.eigh(h @ h.conj().mT).eigenvectors[..., : -rank - 1 : -1]
    right = h.conj().mT @ (left * left[..., :1, :].conj())
    return (right / np.linalg.norm(right, axis=2, keepdims=True)).astype(np.complex64)


def compute_polar_factor_in_numpy(precoder):
    w = precoder.astype(np.complex128)
    values, vectors = np.linalg.eigh(w.conj().mT @ w)
    return (w @ (vectors * values[..., None, :] ** -0.5 @ vectors.conj().mT)).astype(np.complex64)


def compute_sinr_in_numpy(effective, snr_db):
    g = effective.astype(np.complex128)
    layers = g.shape[3]
    inverse = np.linalg.inv(g.conj().mT @ g * (10 ** (snr_db / 10) / layers) + np.eye(layers))
    return np.maximum(1 / inverse.diagonal(axis1=2, axis2=3).real - 1, 0)


def compute_sgcs_in_numpy(ideal, precoder):
    powers = np.vecdot(ideal, ideal, axis=2).real * np.vecdot(precoder, precoder, axis=2).real
    return (abs(np.vecdot(ideal, precoder, axis=2)) ** 2 / powers).mean(axis=1)


KERNELS = {
    "singular_vectors": (
        lambda h, rank: singular_vectors(h, rank)[0],
        compute_singular_vectors_in_numpy,
    ),
    "orthonormal": (orthonormal, compute_polar_factor_in_numpy),
    "mmse_sinr": (mmse_sinr, compute_sinr_in_numpy),
    "sgcs": (compute_sgcs, compute_sgcs_in_numpy),
}


def make_calls(name, batch, rank):
    """Return the kernel's call and NumPy's, on the same arguments."""
    rng = np.random.default_rng(0)
    h = normalise_gain(synthesise(shipped_paths("validation"), CELL, batch, rng).h_dl)
    h += 0.1 * draw_gaussian(rng, *h.shape)
    ideal, _ = singular_vectors(h, rank)
    precoder = ideal + 0.03 * draw_gaussian(rng, *ideal.shape)
    precoder /= np.linalg.norm(precoder, axis=2, keepdims=True)
    arguments = {
        "singular_vectors": (h, rank),
        "orthonormal": (precoder,),
        "mmse_sinr": (h @ precoder, SNR_DB),
        "sgcs": (ideal, precoder),
    }
    return [partial(function, *arguments[name]) for function in KERNELS[name]]


def measure_speedup(kernel_call, numpy_call, repeats):
    """Return the ratio of the median CPU times, over calls that alternate on one thread."""
    seconds = np.empty((repeats, 2))
    with threadpool_limits(1):
        for repeat in range(repeats):
            for index, call in enumerate((kernel_call, numpy_call)):
                start = time.process_time()
                call()
                seconds[repeat, index] = time.process_time() - start
    kernel_seconds, numpy_seconds = np.median(seconds, axis=0)
    return numpy_seconds / kernel_seconds


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_matches_numpy(name):
    kernel_call, numpy_call = make_calls(name, batch=4, rank=3)
    np.testing.assert_allclose(kernel_call(), numpy_call(), rtol=1e-5, atol=1e-4)


@pytest.mark.soak
@pytest.mark.parametrize("rank", [2, 4])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_has_twice_numpys_speed(name, rank):
    speedups = [
        measure_speedup(*make_calls(name, batch, rank), repeats=10 + 300 // batch)
        for batch in BATCHES
    ]
    print(f"\n{name}, rank {rank}: {np.round(speedups, 1)} times NumPy's speed at batch {BATCHES}")
    assert max(speedups) >= 2


@pytest.mark.soak
@pytest.mark.parametrize("batch", [1, 64])
def test_to_subbands_takes_little_longer_than_its_gram_products(batch):
    h = draw_gaussian(np.random.default_rng(0), batch, 624, 4, CELL.ports)
    rows = h.reshape(batch, CELL.subbands, -1, CELL.ports)
    group = partial(to_subbands, h, CELL, compute_subband_sizes(CELL, 624))
    ratio = 1 / measure_speedup(group, lambda: rows.conj().mT @ rows, repeats=10 + 300 // batch)
    print(f"\nGrouping, batch {batch}: {ratio:.2f} times the Gram products")
    assert ratio <= 1.4
