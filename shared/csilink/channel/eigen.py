"""The leading eigenvectors of many small Hermitian matrices, ten times as fast as `eigh`.

The steps are LAPACK's: Householder reflections to a real tridiagonal matrix, bisection for its
eigenvalues, and inverse iteration for their vectors. None of them branches, so each SIMD lane works
on a matrix of its own. A block of `LANES` matrices is held as `[entry, (re, im), lane]`, with the
entries of the lower triangle row by row.
"""

import numpy as np

from csilink.arrays import Complex, Real, split_into_chunks
from csilink.jit import LANES, compiled
from csilink.simd import conj, inner, load, store

_CHUNK_SIZE = 6 * LANES
_BISECTIONS = 26
_INVERSE_ITERATIONS = 2
_NEGLIGIBLE_POWER = 1e-24
_MIN_PIVOT = 1e-14


def compute_leading_eigenvectors(gram: Real, count: int) -> tuple[Real, Complex]:
    """Find the `count` leading eigenpairs of XᴴX in single precision, the strongest first.

    Args:
        gram: `[matrix, 2n, 2n]`, the Gram matrices of X's columns with real and imaginary parts in
            turn. They are finite.
        count: The number of eigenpairs for each matrix.

    Returns:
        Eigenvalues as fractions of the trace, `[matrix, count]`, and vectors, `[matrix, count, n]`.
    """
    size = gram.shape[1] // 2
    fractions = np.empty((len(gram), count), np.float32)
    vectors = np.empty((len(gram), count, size), np.complex64)
    for chunk in split_into_chunks(len(gram), _CHUNK_SIZE):
        blocks = _pack_blocks(gram[chunk])
        diagonal, subdiagonal, taus = _tridiagonalise(blocks, size)
        values = _bisect_eigenvalues(diagonal, subdiagonal, count)
        real_vectors = _run_inverse_iteration(diagonal, subdiagonal, values)
        _apply_reflections(real_vectors, blocks, taus, vectors[chunk])
        fractions[chunk] = values.T[: chunk.stop - chunk.start]
    return fractions, vectors


@compiled
def _get_row_start(row: int) -> int:
    """Return the index of a row's first entry in a lower triangle."""
    return row * (row + 1) >> 1


@compiled
def _pack_blocks(gram: Real) -> Real:
    """Return the complex matrices at a trace of 1, as `[block, entry, (re, im), lane]`.

    The lanes after the last matrix hold zeros.
    """
    size = gram.shape[1] // 2
    blocks = np.zeros((-(-len(gram) // LANES), _get_row_start(size), 2, LANES), np.float32)
    for index in range(len(gram)):
        matrix = gram[index]
        block, lane = divmod(index, LANES)
        trace = 0.0
        for i in range(2 * size):
            trace += matrix[i, i]
        scale = np.float32(1 / trace if trace > 0 else 0)
        entry = 0
        for i in range(0, 2 * size, 2):
            for j in range(0, i + 1, 2):
                blocks[block, entry, 0, lane] = scale * (matrix[i, j] + matrix[i + 1, j + 1])
                blocks[block, entry, 1, lane] = scale * (matrix[i, j + 1] - matrix[i + 1, j])
                entry += 1
    return blocks


@compiled
def _tridiagonalise(blocks: Real, size: int) -> tuple[Real, Real, Real]:
    """Reduce each matrix by reflections I - τvvᴴ, and leave each v in its column of `blocks`.

    Returns:
        The diagonal and the subdiagonal, each `[row, matrix]`; and τ, as
        `[block, column, (re, im), lane]`.
    """
    diagonal = np.empty((size, len(blocks) * LANES))
    subdiagonal = np.zeros_like(diagonal)
    taus = np.empty((len(blocks), size, 2, LANES), np.float32)
    v = np.empty((size, 2, LANES), np.float32)
    w = np.empty_like(v)
    for block in range(len(blocks)):
        a = blocks[block]
        first_matrix = block * LANES
        for column in range(size):
            for lane in range(LANES):
                diagonal[column, first_matrix + lane] = a[_get_row_start(column) + column, 0, lane]
            if column < size - 1:
                _find_reflection(a, column, v, taus[block], subdiagonal[column, first_matrix:])
                _reflect_submatrix(a, column, v, taus[block], w)
    return diagonal, subdiagonal, taus


@compiled
def _find_reflection(a: Real, column: int, v: Real, taus: Real, betas: Real) -> None:
    """Find the reflection that maps `column`, below the diagonal, to β times the first unit vector.

    Writes `betas[lane]`, `taus[column]`, and v both to the rows of `v` after `column` and to `a`.
    """
    first = _get_row_start(column + 1) + column
    power = inner(load(a, first), load(a, first))
    for row in range(column + 2, len(v)):
        entry = load(a, _get_row_start(row) + column)
        power += inner(entry, entry)
    # Row `column` of `v` is not in use: it holds the power, and then the scale of v.
    store(v[column], 0, power)
    for lane in range(LANES):
        is_negligible = v[column, 0, lane] <= _NEGLIGIBLE_POWER
        norm = 1.0 if is_negligible else np.sqrt(v[column, 0, lane])
        beta = -np.copysign(norm, a[first, 0, lane])
        head = complex(a[first, 0, lane] - beta, a[first, 1, lane])
        tau = 0j if is_negligible else head * (-1 / beta)
        inverse = head.conjugate() * (1 / (head.real**2 + head.imag**2))
        betas[lane] = 0.0 if is_negligible else beta
        a[first, 0, lane] = head.real
        taus[column, 0, lane], taus[column, 1, lane] = tau.real, tau.imag
        v[column, 0, lane], v[column, 1, lane] = inverse.real, inverse.imag
    scale = load(v, column)
    for row in range(column + 1, len(v)):
        index = _get_row_start(row) + column
        store(v, row, load(a, index) * scale)
        store(a, index, load(v, row))


@compiled
def _reflect_submatrix(a: Real, column: int, v: Real, taus: Real, w: Real) -> None:
    """Reflect the rows and columns of `a` after `column` from both sides. `w` is scratch memory."""
    # w = Av
    for i in range(column + 1, len(v)):
        start = _get_row_start(i)
        v_i = load(v, i)
        w_i = v_i * inner(load(a, start + i), 1 + 0j)
        for j in range(column + 1, i):
            entry = load(a, start + j)
            w_i += entry * load(v, j)
            store(w, j, load(w, j) + conj(entry) * v_i)
        store(w, i, w_i)

    # w = τAv - |τ|²(vᴴAv)v/2, and A -= vwᴴ + wvᴴ
    quadratic_form = inner(load(w, column + 1), load(v, column + 1))
    for i in range(column + 2, len(v)):
        quadratic_form += inner(load(w, i), load(v, i))
    tau = load(taus, column)
    correction = quadratic_form * inner(tau, tau) * 0.5
    for i in range(column + 1, len(v)):
        start = _get_row_start(i)
        v_i = load(v, i)
        w_i = tau * load(w, i) - correction * v_i
        store(w, i, w_i)
        for j in range(column + 1, i + 1):
            entry = load(a, start + j) - v_i * conj(load(w, j))
            store(a, start + j, entry - w_i * conj(load(v, j)))


@compiled
def _bisect_eigenvalues(diagonal: Real, subdiagonal: Real, count: int) -> Real:
    """Return the `count` largest eigenvalues of the tridiagonal matrices, as `[layer, matrix]`.

    They lie in [0, 1]. As many lie above a shift as the shifted LDLᵀ has positive pivots.
    """
    n, matrix_count = diagonal.shape
    values = np.empty((count, matrix_count))
    pivot = np.empty(matrix_count)
    count_above = np.empty(matrix_count)
    for layer in range(count):
        shift = values[layer]
        step = 0.5
        shift[:] = step
        for _ in range(_BISECTIONS):
            for m in range(matrix_count):
                pivot[m] = diagonal[0, m] - shift[m]
                count_above[m] = 1.0 if pivot[m] >= 0 else 0.0
            for i in range(1, n):
                for m in range(matrix_count):
                    coupling = subdiagonal[i - 1, m] ** 2 + _NEGLIGIBLE_POWER
                    pivot[m] = diagonal[i, m] - shift[m] - coupling / pivot[m]
                    count_above[m] += 1.0 if pivot[m] >= 0 else 0.0
            step /= 2
            for m in range(matrix_count):
                shift[m] += step if count_above[m] > layer else -step
    return values


@compiled
def _run_inverse_iteration(diagonal: Real, subdiagonal: Real, values: Real) -> Real:
    """Return the tridiagonal matrices' eigenvectors for `values`, as `[layer, row, matrix]`.

    Each is orthogonalised against the earlier ones, because eigenvalues may repeat.
    """
    n, matrix_count = diagonal.shape
    vectors = np.empty((len(values), n, matrix_count))
    total = np.empty(matrix_count)
    inverse_pivots = np.empty((n, matrix_count))
    for layer in range(len(values)):
        # Start from a fixed pseudo-random vector, and factorise the shifted matrix as LDLᵀ.
        x = vectors[layer]
        total[:] = 0
        for i in range(n):
            x[i] = np.cos((i + 1) ** 2 * (layer + 0.7))
            for m in range(matrix_count):
                pivot = diagonal[i, m] - values[layer, m] - total[m]
                inverse_pivots[i, m] = 1 / (pivot if abs(pivot) > _MIN_PIVOT else _MIN_PIVOT)
                total[m] = subdiagonal[i, m] ** 2 * inverse_pivots[i, m]
        for _ in range(_INVERSE_ITERATIONS):
            # Forward and back substitution.
            total[:] = 0
            for i in range(n):
                for m in range(matrix_count):
                    x[i, m] = (x[i, m] - total[m]) * inverse_pivots[i, m]
                    total[m] = subdiagonal[i, m] * x[i, m]
            total[:] = 0
            for i in range(n - 1, -1, -1):
                for m in range(matrix_count):
                    total[m] = x[i, m] = (
                        x[i, m] - subdiagonal[i, m] * inverse_pivots[i, m] * total[m]
                    )
            # Gram-Schmidt. The last pass, against x itself, normalises it.
            for other in range(layer + 1):
                y = vectors[other]
                total[:] = 0
                for i in range(n):
                    for m in range(matrix_count):
                        total[m] += x[i, m] * y[i, m]
                if other == layer:
                    for m in range(matrix_count):
                        total[m] = 1 / np.sqrt(total[m])
                for i in range(n):
                    for m in range(matrix_count):
                        if other == layer:
                            x[i, m] *= total[m]
                        else:
                            x[i, m] -= total[m] * y[i, m]
    return vectors


@compiled
def _apply_reflections(real_vectors: Real, blocks: Real, taus: Real, vectors: Complex) -> None:
    """Map the tridiagonal matrices' `[layer, row, matrix]` to `vectors[matrix, layer, row]`."""
    size = vectors.shape[2]
    z = np.empty((size, 2, LANES), np.float32)
    for block in range(len(blocks)):
        a = blocks[block]
        first_matrix = block * LANES
        for layer in range(len(real_vectors)):
            for row in range(size):
                for lane in range(LANES):
                    z[row, 0, lane] = real_vectors[layer, row, first_matrix + lane]
                    z[row, 1, lane] = 0
            for column in range(size - 2, -1, -1):
                overlap = conj(load(a, _get_row_start(column + 1) + column)) * load(z, column + 1)
                for row in range(column + 2, size):
                    overlap += conj(load(a, _get_row_start(row) + column)) * load(z, row)
                overlap = overlap * load(taus[block], column)
                for row in range(column + 1, size):
                    store(z, row, load(z, row) - overlap * load(a, _get_row_start(row) + column))
            for lane in range(min(LANES, len(vectors) - first_matrix)):
                for row in range(size):
                    value = complex(z[row, 0, lane], z[row, 1, lane])
                    vectors[first_matrix + lane, layer, row] = value
