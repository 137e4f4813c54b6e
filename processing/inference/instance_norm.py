"""Instance normalisation for `NumpyUNet`. Importing it compiles `numba_loops`."""

from collections.abc import Sequence

import numpy as np

from processing.core.volume import Array
from processing.inference.convolution import Convolution
from processing.inference.numba_loops import NUMBA_TRANSFORMS, add_moments, scale_and_activate
from processing.inference.workspace import Workspace


class InstanceNormBlock:
    """A convolution, instance normalisation and a leaky ReLU. The normalisation cancels the convolution's bias."""

    def __init__(
        self, kernel: Array, stride: Sequence[int], weight: Array, bias: Array, *, eps: float, slope: float
    ) -> None:
        self._convolution = Convolution(kernel, stride, transforms=NUMBA_TRANSFORMS)
        self._weight = weight
        self._bias = bias
        self._eps = eps
        self._slope = slope

    def __call__(self, inputs: Sequence[Array], workspace: Workspace) -> Array:
        output = self._convolution(inputs, workspace)
        row_count, column_count, slice_count, channel_count = output.shape
        rows = output.reshape(row_count, column_count, -1)  # a line of all slices lengthens the inner loop
        row_sums = np.zeros((row_count, 2, rows.shape[-1]), np.float32)
        workspace.run_in_threads(lambda row: add_moments(rows[row], row_sums[row]), range(row_count))
        moments = row_sums.reshape(row_count, 2, slice_count, channel_count).mean(axis=(0, 2), dtype=np.float64)
        mean, mean_square = moments / column_count
        scale = self._weight / np.sqrt(np.maximum(mean_square - mean**2, 0) + self._eps)
        scales, offsets = np.tile(np.array([scale, self._bias - mean * scale], np.float32), slice_count)
        workspace.run_in_threads(
            lambda row: scale_and_activate(rows[row], scales, offsets, self._slope), range(row_count)
        )
        return output
