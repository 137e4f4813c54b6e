"""The loops that NumPy makes slow in networks of nnU-Net's size. Arrays are contiguous float32.

Importing this module compiles them, which takes seconds, so the bundled networks do without it. There is no cache on
disk, which a read-only installation could not write.
"""

import numba
import numpy as np

from processing.core.volume import Array
from processing.inference.winograd import INPUT_TRANSFORM, OUTPUT_TRANSFORM, TILE_SIDE, WINDOW_SIDE, LineTransforms

FUSED_MULTIPLY_ADD = {"contract", "nsz"}


@numba.njit(inline="always")
def _load_window(values: Array, start: int, step: int) -> tuple[np.float32, ...]:
    """Return WINDOW_SIDE of the flat `values` as a tuple, which stays in registers."""
    return (
        values[np.uint64(start + 0 * step)],
        values[np.uint64(start + 1 * step)],
        values[np.uint64(start + 2 * step)],
        values[np.uint64(start + 3 * step)],
        values[np.uint64(start + 4 * step)],
        values[np.uint64(start + 5 * step)],
        values[np.uint64(start + 6 * step)],
        values[np.uint64(start + 7 * step)],
    )


@numba.njit(inline="always")
def _multiply_row(matrix: Array, row: int, window: tuple[np.float32, ...]) -> np.float32:
    total = np.float32(0)
    for column in range(WINDOW_SIDE):
        if matrix[row, column]:  # a constant, so zeros cost nothing
            total += matrix[row, column] * window[column]
    return total


@numba.njit("void(f4[:, :, ::1], f4[:, :, :, ::1])", nogil=True, fastmath=FUSED_MULTIPLY_ADD)
def _transform_input_lines(lines: Array, result: Array) -> None:
    values = lines.ravel()
    _, line_count, tile_count, value_count = result.shape
    for line in range(line_count):
        for tile in range(tile_count):
            start = (line * lines.shape[1] + tile * TILE_SIDE) * value_count
            for index in range(value_count):
                window = _load_window(values, start + index, value_count)
                for row in range(WINDOW_SIDE):
                    result[row, line, tile, index] = _multiply_row(INPUT_TRANSFORM, row, window)


@numba.njit("void(f4[:, :, ::1], f4[:, :, ::1])", nogil=True, fastmath=FUSED_MULTIPLY_ADD)
def _transform_product_lines(products: Array, result: Array) -> None:
    values = products.ravel()
    tile_count, _, value_count = result.shape
    for tile in range(tile_count):
        for index in range(value_count):
            window = _load_window(values, tile * value_count + index, tile_count * value_count)
            for row in range(TILE_SIDE):
                result[tile, row, index] = _multiply_row(OUTPUT_TRANSFORM, row, window)


@numba.njit("void(f4[:, ::1], f4[:, ::1])", nogil=True, fastmath=FUSED_MULTIPLY_ADD)
def add_moments(lines: Array, sums: Array) -> None:
    """Add the sums of `lines` and of their squares over the first axis to `sums[0]` and `sums[1]`."""
    for line in range(lines.shape[0]):
        for index in range(lines.shape[1]):
            value = lines[line, index]
            sums[0, index] += value
            sums[1, index] += value * value


@numba.njit("void(f4[:, ::1], f4[::1], f4[::1], f4)", nogil=True, fastmath=FUSED_MULTIPLY_ADD)
def scale_and_activate(lines: Array, scales: Array, offsets: Array, slope: float) -> None:
    """Apply an affine function and a leaky ReLU to each of `lines`, in place."""
    for line in range(lines.shape[0]):
        for index in range(lines.shape[1]):
            value = lines[line, index] * scales[index] + offsets[index]
            lines[line, index] = value if value > 0 else value * slope


NUMBA_TRANSFORMS = LineTransforms(_transform_input_lines, _transform_product_lines)
