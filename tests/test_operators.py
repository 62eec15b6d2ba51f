"""The contract of every operator."""

import pickle

import numpy as np
import pytest

from ampkit import operators
from ampkit.compute.random import normal
from ampkit.operators.base import grid

RNG = np.random.default_rng(0)
MATRIX = RNG.standard_normal((26, 40))
MASKS = normal(RNG, (5, 4, 6), complex)


def diffraction_matrix(masks):
    fourier = np.kron(*(np.fft.fft(np.eye(size), norm="ortho") for size in masks.shape[1:]))
    return np.vstack([fourier * mask.ravel() for mask in masks])


def convolution(filters, size):
    shifts = [np.roll(np.eye(size), tap, axis=1) for tap in range(filters.shape[2])]
    matrix = sum(np.kron(filters[..., tap], shift) for tap, shift in enumerate(shifts))
    return operators.Convolution(filters, (size,)), matrix


def dense(operator):
    return operator, operator.matrix


# Each operator, and its matrix built another way.
CASES = {
    "dense": (operators.Dense(MATRIX), MATRIX),
    "fortran": (operators.Dense(np.asfortranarray(MATRIX)), MATRIX),
    "strided": (operators.Dense(MATRIX[::-2, ::3]), MATRIX[::-2, ::3]),
    "integers": (operators.Dense(np.arange(12).reshape(3, 4)), np.arange(12).reshape(3, 4)),
    "complex64": dense(operators.gaussian(9, 7, dtype="complex64", rng=0)),
    "float32": dense(operators.rademacher(9, 7, dtype="float32", rng=0)),
    "haar": dense(operators.haar(12, 5, complex=True, rng=0)),
    "convolution": convolution(RNG.standard_normal((4, 3, 3)), 7),
    "complex convolution": convolution(normal(RNG, (3, 2, 4), complex), 4),
    "wide convolution": convolution(normal(RNG, (130, 260, 2), np.float32), 3),
    "blocks": (
        operators.Blocks(
            [[MATRIX, None], [2 * MATRIX[:24], operators.CodedDiffraction(MASKS[:1])]]
        ),
        np.block([[MATRIX, np.zeros((26, 24))], [2 * MATRIX[:24], diffraction_matrix(MASKS[:1])]]),
    ),
    "adjoint": (operators.Dense(MATRIX).H, MATRIX.T),
    "diffraction": (operators.CodedDiffraction(MASKS), diffraction_matrix(MASKS)),
    "one real mask": (
        operators.CodedDiffraction(MASKS[:1].real),
        diffraction_matrix(MASKS[:1].real),
    ),
}
pytestmark = pytest.mark.parametrize(("A", "matrix"), CASES.values(), ids=CASES)


def close(found, expected, A):
    tolerance = 100 * np.finfo(A.dtype).eps * max(1, np.abs(expected).max())
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [float, complex])
def test_products_equal_the_dense_form(A, matrix, dtype):
    x, y = normal(RNG, A.input_shape, dtype), normal(RNG, A.output_shape, dtype)
    close(A.to_dense(), matrix, A)
    close(A @ x, (matrix @ x.ravel()).reshape(A.output_shape), A)
    close(A.H @ y, (matrix.conj().T @ y.ravel()).reshape(A.input_shape), A)
    close(np.vdot(y, A @ x), np.vdot(A.H @ y, x), A)


def test_a_last_axis_is_a_batch(A, matrix):
    x = RNG.standard_normal((*A.input_shape, 3))
    close(A @ x, (matrix @ x.reshape(-1, 3)).reshape(*A.output_shape, 3), A)


def test_blocks_stack_to_the_whole(A, matrix):
    close(np.vstack([block.to_dense() for block in A.blocks(3)]), matrix, A)


def test_variances_carry_the_squared_norm(A, matrix):
    total = np.sum(np.abs(matrix) ** 2)
    assert A.gain * len(matrix) == pytest.approx(total, rel=1e-5)
    spread = A.spread(np.ones((1, *grid(A.input_shape))))
    gathered = A.gather(np.ones((1, *grid(A.output_shape))))
    assert np.mean(spread) * matrix.shape[0] == pytest.approx(total, rel=1e-5)
    assert np.mean(gathered) * matrix.shape[1] == pytest.approx(total, rel=1e-5)
    if A.has_orthogonal_columns:
        diagonal = np.broadcast_to(gathered, (1, *grid(A.input_shape))).ravel()
        close(matrix.conj().T @ matrix, np.diag(diagonal), A)


def test_pickling_and_wrong_shapes(A, matrix):
    close(pickle.loads(pickle.dumps(A)).to_dense(), matrix, A)
    with pytest.raises(ValueError, match="must have shape"):
        A @ np.ones(101)
