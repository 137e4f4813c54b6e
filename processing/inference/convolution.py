"""3D convolutions on the CPU, on float32 arrays of shape (rows, columns, slices, channels).

An axis with a kernel size of 3 and a stride of 1 uses Winograd's algorithm. The other axes are unfolded into a matrix.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from processing.core.volume import Array
from processing.inference import winograd
from processing.inference.workspace import Workspace, get_buffer

BLOCK_VOXELS_BY_WINOGRAD_AXIS_COUNT = (2048, 2048, 16384, 32768)
MIN_WINOGRAD_INPUT_CHANNELS = 8
"""With fewer, the transforms cost more than the multiplications that they save."""
MIN_MATRIX_ROWS = 16
"""With fewer positions per kernel matrix, transforming the kernel costs more than it saves."""
CACHE_VALUE_COUNT = 2**17
"""The number of values that consecutive steps process at once, so that they stay in a core's cache."""

type _Block = tuple[slice, slice]


class Convolution:
    """A zero-padded convolution, optionally with a bias and a leaky ReLU."""

    def __init__(
        self,
        kernel: Array,
        stride: Sequence[int],
        bias: Array | None = None,
        slope: float = 1,
        transforms: winograd.LineTransforms = winograd.BLAS_TRANSFORMS,
    ) -> None:
        """`kernel` has the shape (rows, columns, slices, input channels, output channels).

        `slope` is from 0 to 1. It applies only if there is a `bias`.
        """
        self._kernel = np.ascontiguousarray(kernel, np.float32)
        self._input_channels, self._output_channels = kernel.shape[3:]
        self._stride = stride
        self._bias = bias
        self._slope = slope
        self._transforms = transforms
        self._winograd_axes = [
            axis
            for axis in range(3)
            if kernel.shape[axis] == winograd.KERNEL_SIDE
            and stride[axis] == 1
            and kernel.shape[3] >= MIN_WINOGRAD_INPUT_CHANNELS
        ]

    def __call__(self, inputs: Sequence[Array], workspace: Workspace) -> Array:
        """Convolve the concatenation of `inputs` along the channel axis."""
        shape = (-(-np.array(inputs[0].shape[:3]) // self._stride)).tolist()
        output = workspace.allocate_array(*shape, self._output_channels)
        # A bias per slice lengthens NumPy's inner loop.
        slice_biases = None if self._bias is None else np.tile(self._bias, (shape[2], 1))

        def fill_block(block: _Block) -> None:
            values = self._convolve_block(inputs, (block[0].start, block[1].start, 0), output[block].shape[:3])
            if slice_biases is None:
                output[block] = values
                return
            for row_values, output_row in zip(values, output[block], strict=True):
                row_values += slice_biases
                apply_leaky_relu(row_values, self._slope, output_row)

        workspace.run_in_threads(fill_block, self._divide_into_blocks(shape, workspace.thread_count))
        return output

    def _divide_into_blocks(self, shape: Sequence[int], thread_count: int) -> list[_Block]:
        """Return the row and column ranges of blocks of similar size, which span all slices."""
        target_voxels = BLOCK_VOXELS_BY_WINOGRAD_AXIS_COUNT[len(self._winograd_axes)]
        block_count = thread_count * math.ceil(math.prod(shape) / target_voxels / thread_count)
        side = winograd.TILE_SIDE if self._winograd_axes else 1
        row_ranges = _divide_axis(shape[0], side, block_count)
        return list(itertools.product(row_ranges, _divide_axis(shape[1], side, round(block_count / len(row_ranges)))))

    def _convolve_block(self, inputs: Sequence[Array], start: Sequence[int], shape: Sequence[int]) -> Array:
        padded_shape = list(shape)
        matrix_shape = list(shape)
        axes = []
        for axis in self._winograd_axes:
            matrix_shape[axis] = math.ceil(shape[axis] / winograd.TILE_SIDE)
            if math.prod(matrix_shape) >= MIN_MATRIX_ROWS:
                padded_shape[axis] = matrix_shape[axis] * winograd.TILE_SIDE
                axes.append(axis)
        region = self._read_region(inputs, start, padded_shape)
        values = get_buffer("block", 1, *padded_shape, self._output_channels)
        self._convolve_batch(region[None], self._kernel[None], axes, values)
        return values[0, : shape[0], : shape[1], : shape[2]]

    def _convolve_batch(self, regions: Array, kernels: Array, winograd_axes: Sequence[int], output: Array) -> None:
        """Convolve each of `regions` with its kernel, without padding. All three arrays have a leading batch axis.

        Transforming one axis leaves WINDOW_SIDE independent convolutions over the other axes. Kernels are transformed
        here too, because stored ones would be 19 times as large, and as slow to read from memory.
        """
        if not winograd_axes:
            self._multiply_windows(regions, kernels, output)
            return
        axis = winograd_axes[0] + 1
        regions = winograd.transform_inputs(regions, axis, self._transforms)
        kernels = winograd.transform_kernels(kernels, axis)
        products = winograd.allocate_products(output.shape, axis)
        group_size = max(CACHE_VALUE_COUNT // max(regions[0].size, kernels[0].size), 1)
        for start in range(0, len(regions), group_size):
            group = slice(start, start + group_size)
            self._convolve_batch(regions[group], kernels[group], winograd_axes[1:], products[group])
        winograd.transform_products(products, axis, output, self._transforms)

    def _multiply_windows(self, regions: Array, kernels: Array, output: Array) -> None:
        windows = regions
        if regions.shape[:4] != output.shape[:4]:
            windows = get_buffer("windows", *output.shape[:4], *kernels.shape[1:5])
            batch_stride, *strides = regions.strides
            window_strides = np.multiply(strides[:3], self._stride)
            windows[...] = as_strided(regions, windows.shape, (batch_stride, *window_strides, *strides))
        matrices = kernels.reshape(len(kernels), -1, self._output_channels)
        batch_size, window_size, channel_count = matrices.shape
        np.matmul(
            windows.reshape(batch_size, -1, window_size), matrices, out=output.reshape(batch_size, -1, channel_count)
        )

    def _read_region(self, inputs: Sequence[Array], start: Sequence[int], shape: Sequence[int]) -> Array:
        """Return the zero-padded input voxels on which the output block at `start` with `shape` depends."""
        region_shape, source_box, target_box = [], [], []
        for axis, kernel_size in enumerate(self._kernel.shape[:3]):
            first_index = start[axis] * self._stride[axis] - kernel_size // 2
            size = (shape[axis] - 1) * self._stride[axis] + kernel_size
            source_range = slice(max(first_index, 0), min(first_index + size, inputs[0].shape[axis]))
            region_shape.append(size)
            source_box.append(source_range)
            target_box.append(slice(source_range.start - first_index, source_range.stop - first_index))
        region = get_buffer("region", *region_shape, self._input_channels)
        for axis, target_range in enumerate(target_box):
            planes = region.swapaxes(0, axis)
            planes[: target_range.start] = 0
            planes[target_range.stop :] = 0
        np.concatenate([part[*source_box] for part in inputs], axis=-1, out=region[*target_box])
        return region


def apply_leaky_relu(values: Array, slope: float, output: Array) -> None:
    """`slope` is from 0 to 1. `output` may be `values`."""
    np.maximum(values, np.multiply(values, slope, out=get_buffer("scaled", *values.shape)), out=output)


def _divide_axis(size: int, side: int, range_count: int) -> list[slice]:
    """Return up to `range_count` ranges of similar length that cover `size`, and start at multiples of `side`."""
    tile_count = math.ceil(size / side)
    range_count = min(range_count, tile_count)
    starts = [side * (index * tile_count // range_count) for index in range(range_count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(starts)))
