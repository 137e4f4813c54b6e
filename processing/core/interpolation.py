"""Interpolation of 3D arrays at continuous indices. Beyond its outer voxel centres, an array continues constantly."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_STACKED_ROWS = 8192
"""Up to this row index, a float32 coordinate has an error below 0.0003 pixels."""
MAX_REMAP_SIZE = 32766
"""OpenCV's limit for each side of an image."""


def interpolate_linearly(voxels: NDArray[Any], indices: NDArray[np.float32]) -> NDArray[Any]:
    """Return the values of the C-contiguous float `voxels` at `indices`, of shape (3, ...).

    If the points lie within a few slices, OpenCV interpolates in these slices, stacked as the rows of one image.
    That is several times as fast as `TrilinearCells`.
    """
    import cv2  # would slow the commands that only read headers

    slice_count, row_count, column_count = voxels.shape
    slice_indices, row_indices, column_indices = indices.reshape(3, -1, indices.shape[-1])
    fractions = slice_indices.clip(0, slice_count - 1)
    lower_slices = np.floor(fractions).clip(0, max(slice_count - 2, 0))
    first_slice = int(lower_slices.min())
    stacked_rows = voxels[first_slice : int(lower_slices.max()) + 2].reshape(-1, column_count)
    is_supported = voxels.dtype == np.float32 and max(column_count, *fractions.shape) <= MAX_REMAP_SIZE
    if not (is_supported and row_count < len(stacked_rows) <= MAX_STACKED_ROWS):
        return TrilinearCells(voxels, indices).interpolate()

    fractions -= lower_slices
    row_indices = row_indices.clip(0, row_count - 1) + (lower_slices - first_slice) * row_count
    lower, upper = (
        cv2.remap(image, column_indices, row_indices, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for image in (stacked_rows[:-row_count], stacked_rows[row_count:])
    )
    return (lower + fractions * (upper - lower)).reshape(indices.shape[1:])


class TrilinearCells:
    """The 8 voxels around each point. Gathering them in NumPy is several times as fast as ITK's and SciPy's loops."""

    def __init__(self, voxels: NDArray[Any], indices: NDArray[np.float32]) -> None:
        """`voxels` must be C-contiguous, and `indices` has the shape (3, ...)."""
        offsets = np.zeros(indices.shape[1:], np.intp)
        self._fractions = []
        steps = []
        for axis_indices, size, stride in zip(indices, voxels.shape, voxels.strides, strict=True):
            clipped = axis_indices.clip(0, size - 1)
            lower = np.floor(clipped).clip(max=max(size - 2, 0))
            self._fractions.append(clipped - lower)
            step = stride // voxels.itemsize if size > 1 else 0
            offsets += lower.astype(np.intp) * step
            steps.append((0, step))
        flat_voxels = voxels.ravel()
        self._corners = np.empty((8, *offsets.shape), voxels.dtype)
        for corner, corner_steps in zip(self._corners, itertools.product(*steps), strict=True):
            flat_voxels[sum(corner_steps) :].take(offsets, out=corner, mode="clip")

    def interpolate(self) -> NDArray[Any]:
        return self._reduce(self._corners, first_axis=0)

    def interpolate_with_gradients(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values, and their derivatives by the three indices, of shape (3, ...)."""
        values = self._corners
        gradients = []
        for axis, fractions in enumerate(self._fractions):
            lower, upper = np.split(values, 2)
            differences = upper - lower
            gradients.append(self._reduce(differences, first_axis=axis + 1))
            values = lower + fractions * differences
        return values[0], np.stack(gradients)

    def _reduce(self, values: NDArray[Any], first_axis: int) -> NDArray[Any]:
        """Interpolate along `first_axis` and the following axes, each of which halves the leading axis of `values`."""
        for fractions in self._fractions[first_axis:]:
            lower, upper = np.split(values, 2)
            values = upper - lower
            values *= fractions
            values += lower
        return values[0]
