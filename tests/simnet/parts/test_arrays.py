"""The functions that serve both NumPy and JAX."""

import jax
import numpy as np
import pytest

from simnet.parts import arrays

VALUES = np.random.default_rng(0).normal(size=(6, 9)).astype(np.float32)


@pytest.fixture(params=[lambda function: function, jax.jit], ids=["numpy", "jax"])
def compute(request):
    return lambda function, *inputs: np.asarray(request.param(function)(*inputs))


@pytest.mark.parametrize("count", [1, 4, 20])
def test_the_largest_are_those_that_sorting_gives(compute, count):
    found = compute(lambda values: arrays.largest(values, count), VALUES)
    np.testing.assert_equal(np.sort(found), np.sort(np.argsort(-VALUES)[:, :count]))


def test_sums_by_column_add_repeated_columns_up(compute):
    columns = np.random.default_rng(1).integers(0, 4, VALUES.shape)
    found = compute(lambda *both: arrays.sums_by_column(*both, 5), columns, VALUES)
    np.testing.assert_allclose(
        found, np.einsum("re,rec->rc", VALUES, np.eye(5)[columns]), atol=1e-6
    )


def test_the_solution_gives_the_sides_back(compute):
    matrix = VALUES @ VALUES.T
    np.testing.assert_allclose(
        matrix @ compute(arrays.solve_definite, matrix, VALUES), VALUES, atol=1e-4
    )


def test_a_row_of_zeros_keeps_its_length(compute):
    found = compute(arrays.unit_length, VALUES * np.float32([[0], [1], [1], [1], [1], [9]]))
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), [0, 1, 1, 1, 1, 1], atol=1e-6)


@pytest.mark.parametrize("size", [1, 4, 6, 7])
def test_blocks_give_what_one_call_does(size):
    np.testing.assert_equal(arrays.in_blocks(np.sort, VALUES, size), np.sort(VALUES))
