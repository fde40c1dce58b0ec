import numba
import numpy as np
import pytest

from csilink.jit import compiled


def multiply_twice(left, right):
    product = left * right
    product *= right
    return product


@pytest.mark.parametrize(
    ("left", "right"), [(np.complex64(1 + 2j), np.complex64(3 - 4j)), (2, 0.5 - 1j), (3, 5)]
)
def test_finite_products_match_python(left, right):
    assert compiled(multiply_twice)(left, right) == left * right * right


def test_only_kernels_omit_the_recovery_of_infinities():
    """The recovery is the branch that keeps a loop of complex products from being vectorised."""
    arguments = complex(np.inf, np.nan), 1 + 2j
    assert not np.isinf(compiled(multiply_twice)(*arguments))
    assert np.isinf(numba.njit(multiply_twice)(*arguments))
