"""Residual blocks and upsampling for `NumpyUNet`, on float32 arrays of shape (rows, columns, slices, channels)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from processing.core.volume import Array
from processing.inference.convolution import apply_leaky_relu
from processing.inference.workspace import Workspace, get_buffer

type Block = Callable[[Sequence[Array], Workspace], Array]
"""Has the parameters of `Convolution.__call__`, and returns a new array."""


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    first_block: Block
    second_block: Block
    stride: Sequence[int]
    projection: Block | None
    """Changes the channel count of the shortcut."""
    slope: float

    def __call__(self, inputs: Sequence[Array], workspace: Workspace) -> Array:
        output = self.second_block([self.first_block(inputs, workspace)], workspace)
        (shortcut,) = inputs
        if max(self.stride) > 1:
            window_shape = np.ravel([output.shape[:3], self.stride], "F")
            shortcut = shortcut.reshape(*window_shape, -1).mean(axis=(1, 3, 5))
        if self.projection:
            shortcut = self.projection([shortcut], workspace)

        def fill_row(row: int) -> None:
            output[row] += shortcut[row]
            apply_leaky_relu(output[row], self.slope, output[row])

        workspace.run_in_threads(fill_row, range(len(output)))
        return output


class Upsampling:
    """A transposed convolution whose kernel is as large as its stride."""

    def __init__(self, kernel: Array, bias: Array) -> None:
        """`kernel` has the shape (rows, columns, slices, input channels, output channels)."""
        self._stride = kernel.shape[:3]
        self._matrices = kernel.swapaxes(2, 3).reshape(*kernel.shape[:2], kernel.shape[3], -1).copy()
        self._bias = bias

    def __call__(self, inputs: Array, workspace: Workspace) -> Array:
        row_count, column_count, slice_count, input_channels = inputs.shape
        row_stride, column_stride, slice_stride = self._stride
        line_biases = np.tile(self._bias, slice_count * slice_stride)
        output = workspace.allocate_array(row_count, row_stride, column_count, column_stride, len(line_biases))

        def fill_row(row: int) -> None:
            values = get_buffer("upsampled", column_count * slice_count, self._matrices.shape[-1])
            for row_offset, column_offset in np.ndindex(row_stride, column_stride):
                np.matmul(
                    inputs[row].reshape(-1, input_channels), self._matrices[row_offset, column_offset], out=values
                )
                np.add(values.reshape(column_count, -1), line_biases, out=output[row, row_offset, :, column_offset])

        workspace.run_in_threads(fill_row, range(row_count))
        return output.reshape(row_count * row_stride, column_count * column_stride, -1, len(self._bias))
