"""Intensity normalisation of network inputs, shared by training and inference."""

import numpy as np

from processing.core.volume import Array, Volume

CT_WINDOW_HU = (-100, 200)
FAT_OR_AIR_MAX_HU = -70
MIN_FAT_OR_AIR_FRACTION = 0.02
MAX_INTENSITY_RATIO = 4


def is_hounsfield(image: Volume) -> bool:
    """Detect CT from its large negative values, which also works for files without a modality, such as NIfTI."""
    return bool(np.mean(image.voxels[:, ::4, ::4] < FAT_OR_AIR_MAX_HU) > MIN_FAT_OR_AIR_FRACTION)


def prepare_intensities(image: Volume) -> Volume:
    """Return finite, non-negative float32 intensities.

    CT is clipped to CT_WINDOW_HU and shifted to start at 0, so that fat and air are dark, as in fat-suppressed MRI.
    """
    is_ct = is_hounsfield(image)
    lower_limit, upper_limit = CT_WINDOW_HU if is_ct else (0, np.inf)
    voxels = np.empty(image.voxels.shape, np.float32)
    for source_pixels, pixels in zip(image.voxels, voxels, strict=True):  # one slice stays in the CPU cache
        pixels[:] = source_pixels
        if not np.isfinite(pixels).all():
            pixels[~np.isfinite(pixels)] = 0
        pixels.clip(lower_limit, upper_limit, out=pixels)
        if is_ct:
            pixels -= lower_limit
    return image.with_voxels(voxels)


def estimate_tissue_level(voxels: Array) -> float:
    """Return a soft-tissue intensity: the median of the 3D `voxels` above their mean, or 1 if they are constant."""
    sample = voxels[::2, ::2, ::2]
    tissue = sample[sample > sample.mean()]
    return float(np.median(tissue)) if tissue.size else 1.0


def compute_log_ratio(voxels: Array, level: float) -> Array:
    """Return the scaled logarithm of `voxels` / `level`, which turns a multiplicative coil bias into an offset.

    The ratio is clipped to MAX_INTENSITY_RATIO, and offset so that an intensity of 0 has a finite logarithm.
    """
    return (2 * np.log(np.clip(voxels / level, 0, MAX_INTENSITY_RATIO) * 0.85 + 0.15)).astype(np.float32)
