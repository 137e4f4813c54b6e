"""The transforms of Winograd's F(6, 3) algorithm (Lavin and Gray, 2016), along one axis of a batch of arrays.

Along three axes, it needs 9% of the multiplications of a 3 x 3 x 3 convolution. torch and OpenVINO do not use it on the
CPU. The arrays are contiguous, and each result is valid until the thread's next call of that function for that axis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from processing.core.volume import Array
from processing.inference.workspace import get_buffer

KERNEL_SIDE = 3
TILE_SIDE = 6
WINDOW_SIDE = TILE_SIDE + KERNEL_SIDE - 1
"""The number of input voxels along an axis from which TILE_SIDE output voxels are computed."""
EVALUATION_POINTS = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2])
"""With infinity, the points at which the algorithm multiplies polynomials. Lavin and Gray use the same."""
EXACT_DECIMALS = 12
"""Rounding restores the zeros of an inverted matrix."""


def _build_evaluation_matrix(coefficient_count: int) -> Array:
    """Return the matrix that evaluates a polynomial at EVALUATION_POINTS and at infinity."""
    return np.vstack([np.vander(EVALUATION_POINTS, coefficient_count, increasing=True), np.eye(coefficient_count)[-1]])


INPUT_TRANSFORM = np.linalg.inv(_build_evaluation_matrix(WINDOW_SIDE)).T.round(EXACT_DECIMALS).astype(np.float32, "C")
KERNEL_TRANSFORM = _build_evaluation_matrix(KERNEL_SIDE).astype(np.float32)
OUTPUT_TRANSFORM = _build_evaluation_matrix(TILE_SIDE).T.astype(np.float32, "C")


@dataclass(frozen=True)
class LineTransforms:
    """Each function fills its second array from the first."""

    transform_input_lines: Callable[[Array, Array], None]
    """From (lines, size, values) to (WINDOW_SIDE, lines, tiles, values)."""
    transform_product_lines: Callable[[Array, Array], None]
    """From (WINDOW_SIDE, tiles, values) to (tiles, TILE_SIDE, values)."""


def _multiply_input_lines(lines: Array, result: Array) -> None:
    result_windows = result.transpose(1, 2, 0, 3)
    line_stride, axis_stride, value_stride = lines.strides
    window_strides = (line_stride, TILE_SIDE * axis_stride, axis_stride, value_stride)
    windows = np.ndarray(result_windows.shape, lines.dtype, lines, strides=window_strides)
    np.matmul(INPUT_TRANSFORM, windows, out=result_windows)


def _multiply_product_lines(products: Array, result: Array) -> None:
    np.matmul(OUTPUT_TRANSFORM, products.swapaxes(0, 1), out=result)


BLAS_TRANSFORMS = LineTransforms(_multiply_input_lines, _multiply_product_lines)


def transform_inputs(inputs: Array, axis: int, transforms: LineTransforms) -> Array:
    """Return a batch of WINDOW_SIDE times the size, with one entry per tile along `axis`."""
    tile_count = inputs.shape[axis] // TILE_SIDE
    result = _allocate_transformed("inputs", inputs.shape, axis, tile_count)
    lines = _reshape_to_lines(inputs, axis)
    transforms.transform_input_lines(lines, result.reshape(WINDOW_SIDE, len(lines), tile_count, -1))
    return result


def transform_kernels(kernels: Array, axis: int) -> Array:
    """Return a batch of WINDOW_SIDE times the size, with one entry along `axis`."""
    result = _allocate_transformed("kernels", kernels.shape, axis, 1)
    lines = _reshape_to_lines(kernels, axis)
    np.matmul(KERNEL_TRANSFORM, lines, out=result.reshape(WINDOW_SIDE, len(lines), -1).swapaxes(0, 1))
    return result


def allocate_products(output_shape: Sequence[int], axis: int) -> Array:
    """Return an uninitialised array for the convolutions of the transformed inputs and kernels."""
    return _allocate_transformed("products", output_shape, axis, output_shape[axis] // TILE_SIDE)


def transform_products(products: Array, axis: int, output: Array, transforms: LineTransforms) -> None:
    value_count = math.prod(products.shape[axis + 1 :])
    transforms.transform_product_lines(
        products.reshape(WINDOW_SIDE, -1, value_count), output.reshape(-1, TILE_SIDE, value_count)
    )


def _allocate_transformed(name: str, shape: Sequence[int], axis: int, axis_size: int) -> Array:
    return get_buffer(f"{name} {axis}", WINDOW_SIDE * shape[0], *shape[1:axis], axis_size, *shape[axis + 1 :])


def _reshape_to_lines(values: Array, axis: int) -> Array:
    return values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
