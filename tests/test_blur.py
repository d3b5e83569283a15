import numpy as np
import pytest
from dense import blur_matrix, impulse_response
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastsr.model.blur import Blur

AWKWARD = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 127, 128, 129]


def check_against_matrix(shape, kernel_shape, dtype):
    rng = np.random.default_rng(0)
    kernel, image = rng.normal(size=kernel_shape) / np.prod(kernel_shape), rng.normal(size=(2, *shape)).astype(dtype)
    blur, matrix = Blur.from_kernel(kernel, dtype, tolerance=1e-12), blur_matrix(kernel[::-1, ::-1], shape)
    for adjoint, each in (False, matrix), (True, matrix.T):
        expected = (each @ image.reshape(2, -1).T).T.reshape(image.shape)
        assert_allclose(blur(image, adjoint=adjoint), expected, atol=1e-5 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", AWKWARD)
def test_an_asymmetric_kernel_and_its_adjoint_at_awkward_widths(width, dtype):
    check_against_matrix((6, width), (5, 7), dtype)


@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 9), st.integers(0, 12))
def test_images_smaller_than_the_blur(rows, columns, down, right):
    check_against_matrix((rows, columns), (2 * down + 1, 2 * right + 1), np.float64)


@pytest.mark.parametrize("variance", [0, 1e-3, 0.05, 0.3, 1, 7.5, 100])
def test_a_gaussian_has_unit_sum_and_the_variance_asked_for(variance):
    kernel = impulse_response(Blur.gaussian(variance, np.float64))
    assert kernel.sum() == pytest.approx(1)
    assert kernel.sum(axis=0) @ (np.arange(len(kernel)) - len(kernel) // 2) ** 2 == pytest.approx(variance, rel=1e-3)
    assert_allclose(kernel, kernel.T, atol=1e-15)


@pytest.mark.parametrize("rows", [range(3, 9), range(1, 20, 3), range(0, 20, 19)])
def test_some_rows_are_those_of_the_whole(rows):
    image, blur = np.random.default_rng(0).random((2, 20, 37), np.float32), Blur.gaussian(1.5)
    assert_array_equal(blur(image, rows=rows), blur(image)[:, rows])


@pytest.mark.parametrize("width", AWKWARD)
def test_nothing_is_read_or_written_beside_the_arrays(width):
    source, target = np.full((3, 4, width), np.nan, np.float32), np.full((3, 4, width), 7, np.float32)
    source[1] = 1
    Blur.gaussian(2)(source[1], out=target[1])
    assert_allclose(target[1], 1, rtol=1e-5)
    assert_array_equal(target[::2], 7)
