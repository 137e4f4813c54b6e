"""Converts the stored values of a stack's images to Hounsfield units or MR signal intensities."""

from collections.abc import Sequence

import numpy as np

from processing.core.concurrency import map_in_threads
from processing.core.errors import InputError
from processing.core.iterables import group_by
from processing.core.phases import Modality
from processing.core.resampling import average_blocks
from processing.core.volume import Array
from processing.dicom.headers import Image
from processing.dicom.pixel_data import PixelData, open_pixel_data

AIR_HU = -1024
MIN_BODY_FOREGROUND_FRACTION = 0.25
"""A slice shows the body if more than this fraction of its pixels differ from its corner pixel."""


def read_voxels(images: Sequence[Image], bin_factor: int = 1) -> Array:
    """Return one slice of rescaled float32 voxels per image, averaged in squares of `bin_factor` pixels."""
    row_count, column_count = (size // bin_factor for size in images[0].acquisition.matrix)
    voxels = np.empty((len(images), row_count, column_count), np.float32)
    foreground_fractions = np.zeros(len(images))

    def read_file(image_indices: list[int]) -> bool:
        """Fill the slices of the images of one file, and return whether it is MONOCHROME1."""
        first_image = images[image_indices[0]]
        with open_pixel_data(first_image.path, f"image {first_image.uid}") as pixel_data:
            for index in image_indices:
                pixels, foreground_fractions[index] = _read_pixels(pixel_data, images[index])
                voxels[index] = average_blocks(pixels, (bin_factor, bin_factor))
            return pixel_data.is_monochrome1

    file_order = sorted(range(len(images)), key=lambda index: (images[index].path, images[index].frame_number or 0))
    is_monochrome1 = any(map_in_threads(read_file, group_by(file_order, lambda index: images[index].path)))
    _require_no_blank_slice(images, foreground_fractions)
    if images[0].series.modality == Modality.CT:
        return _normalize_ct(voxels, images[0])
    return _normalize_mr(voxels, is_monochrome1=is_monochrome1)


def _read_pixels(pixel_data: PixelData, image: Image) -> tuple[Array, float]:
    """Return the rescaled pixels, with NaN for padding, and the fraction of them that differ from the corner pixel."""
    stored_values = pixel_data.read_frame((image.frame_number or 1) - 1)
    pixels = stored_values * image.rescale_slope
    pixels += image.rescale_intercept or 0.0
    padding_mask = pixel_data.get_padding_mask(stored_values)
    if padding_mask is not None:
        pixels[padding_mask] = np.nan
    return pixels, np.count_nonzero(stored_values != stored_values[0, 0]) / stored_values.size


def _require_no_blank_slice(images: Sequence[Image], foreground_fractions: Array) -> None:
    """Raise InputError for a constant image between two slices that show the body."""
    body_indices = np.flatnonzero(foreground_fractions > MIN_BODY_FOREGROUND_FRACTION)
    if body_indices.size == 0:
        return
    for index in range(body_indices[0] + 1, body_indices[-1]):
        if foreground_fractions[index] == 0:
            raise InputError(f"{images[index].name} is blank, but the slices on both sides of it are not")


def _normalize_ct(voxels: Array, first_image: Image) -> Array:
    """Set padding, declared or not, to AIR_HU in place."""
    if first_image.rescale_intercept is None and not (voxels < 0).any():
        raise InputError(f"{first_image.name} has no Rescale Intercept, and its values are not Hounsfield units")
    return np.fmax(voxels, AIR_HU, out=voxels)


def _normalize_mr(voxels: Array, *, is_monochrome1: bool) -> Array:
    """Undo inverted intensities and set padding to 0, in place."""
    # MONOCHROME1 only specifies the display. The values are inverted if the border rows, which are air, are bright.
    if is_monochrome1 and np.nanmedian(voxels[:, [0, -1]]) > np.nanmean(voxels):
        np.subtract(np.nanmax(voxels), voxels, out=voxels)
    voxels[~np.isfinite(voxels)] = 0
    return voxels


def have_identical_pixels(images: Sequence[Image]) -> bool:
    """Compare the rescaled pixels of `images`. Return False if one of them cannot be decoded."""
    try:
        first, *others = (read_voxels([image]) for image in images)
    except InputError:
        return False
    return all(np.array_equal(first, other) for other in others)
