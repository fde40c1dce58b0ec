import numpy as np

from csilink.codecs.pursuit.records import make_record_dtype
from csilink.jit import compiled
from csilink.simd import (
    conj,
    find_max,
    inner,
    load,
    log2,
    select_if_positive,
    sqrt_abs,
    store,
    sum_lanes,
)

FIELDS = make_record_dtype(
    z=(np.float32, (3, 2, 32)), x=(np.float32, (2, 32)), counts=(np.int32, 20)
)


def apply_every_operation(records):
    work = records[0]
    a, b = load(work.z, 0), load(work.z, 1)
    x = load(work.x, 0)
    store(work.z, 2, (a * conj(b) - a * (1 + 2j) + 3.0 * b) / (2.0 + x * x))
    store(work.x, 1, select_if_positive(x, sqrt_abs(inner(a, b)) - 1.0))
    return sum_lanes(x), find_max(x), sum_lanes(log2(load(work.counts, 3)))


def test_compiled_vectors_agree_with_numpy():
    rng = np.random.default_rng(0)
    expected_records = np.zeros(1, FIELDS).view(np.recarray)
    expected_records.z = rng.normal(size=(3, 2, 32))
    expected_records.x = rng.normal(size=(2, 32))
    expected_records.counts = rng.integers(1, 2**24, 20)
    actual_records = expected_records.copy()
    expected_sum, expected_max, expected_bits = apply_every_operation(expected_records)
    actual_sum, actual_max, actual_bits = compiled(apply_every_operation)(actual_records)
    np.testing.assert_allclose(actual_records.z, expected_records.z, atol=1e-5)
    np.testing.assert_allclose(actual_records.x, expected_records.x, atol=1e-5)
    assert abs(actual_sum - expected_sum) < 1e-4
    assert actual_max == expected_max
    assert abs(actual_bits - expected_bits) < 16 * 0.01
