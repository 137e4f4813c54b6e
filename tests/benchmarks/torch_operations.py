"""The main operations of the stages outside the networks, against the same operations in torch.

python -m tests.benchmarks.torch_operations [cpu | cuda]

Each time is the shortest of several warm calls, and includes the copies to and from the device.
"""

import argparse
import subprocess
import sys
import timeit

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch.nn import functional

from processing.core.interpolation import TrilinearCells
from processing.core.runtime import configure_runtime
from processing.core.volume import BLUR_RADIUS_SIGMAS, Grid, Volume, apply_gaussian_blur
from processing.pipeline.multiphase.features.filters import blur_plane, dilate_with_box
from processing.pipeline.multiphase.registration import PATCH_SIDE_SAMPLES, TARGET_PATCH_COUNT

PHASE_SHAPE = (72, 320, 260)
PREVIEW_SHAPE = (72, 130, 140)
LESION_GRID_SHAPE = (64, 144, 160)
FIELD_SHAPE = (23, 39, 32)
PLANE_SHAPE = (64, 64)
SIGMA_VOXELS = 2
REPEAT_COUNT = 3


def create_unit_grid(shape):
    """Return a grid whose corner voxels are at -1 and 1, like the coordinates of `grid_sample`."""
    return Grid.create_axial((0, 0, 0), shape, 2 / (np.array(shape) - 1))


def resize_tensor(values, shape):
    return functional.interpolate(values, shape, mode="trilinear", align_corners=True)


def blur_tensor(values, radius):
    """Blur each axis after the batch and channel axes by adding shifted copies, which is faster than `conv3d`."""
    kernel = np.exp(-((np.arange(-radius, radius + 1) / SIGMA_VOXELS) ** 2) / 2)
    values = functional.pad(values, [radius] * 2 * (values.ndim - 2), "replicate")
    for axis in range(2, values.ndim):
        shifted_copies = values.unfold(axis, len(kernel), 1).unbind(-1)
        values = torch.zeros_like(shifted_copies[0])
        for weight, shifted in zip(kernel / kernel.sum(), shifted_copies, strict=True):
            values.add_(shifted, alpha=weight)
    return values


def dilate_tensor(values):
    """Take the maximum of shifted copies, which is faster than `max_pool3d`."""
    values = functional.pad(values, [1] * 6)
    for axis in (2, 3, 4):
        first, second, third = values.unfold(axis, 3, 1).unbind(-1)
        values = torch.maximum(torch.maximum(first, second), third)
    return values


def label_tensor(mask):
    """Propagate the highest index through each 26-connected component, because torch has no labelling."""
    labels = torch.arange(1, mask.numel() + 1, dtype=torch.int32, device=mask.device).reshape(mask.shape) * mask
    while not torch.equal(propagated := dilate_tensor(labels) * mask, labels):
        labels = propagated
    return labels


def warp_tensor(voxels, field):
    identity = functional.affine_grid(torch.eye(3, 4, device=field.device)[None], voxels.shape, align_corners=True)
    coordinates = identity + resize_tensor(field[:, 0].movedim(-1, 1), voxels.shape[2:]).movedim(1, -1)
    return functional.grid_sample(voxels, coordinates, align_corners=True)


def sample_tensor_with_gradients(voxels, indices):
    coordinates = (
        indices.movedim(2, -1).flip(-1) * 2 / (indices.new_tensor(PREVIEW_SHAPE[::-1]) - 1) - 1
    ).requires_grad_()
    values = functional.grid_sample(voxels, coordinates, align_corners=True)
    return torch.autograd.grad(values.sum(), coordinates)[0]


def list_operations(rng):
    """Return the name, the product's function, the torch function and its input arrays of each operation."""
    phase = Volume(rng.random(PHASE_SHAPE, np.float32), create_unit_grid(PHASE_SHAPE))
    preview = Volume(rng.random(PREVIEW_SHAPE, np.float32), create_unit_grid(PREVIEW_SHAPE))
    field = rng.normal(0, 0.01, (*FIELD_SHAPE, 3))
    components = [Volume(field[..., axis].copy(), create_unit_grid(FIELD_SHAPE)).to_sitk() for axis in range(3)]
    transform = sitk.DisplacementFieldTransform(sitk.Compose(components))
    centres = rng.uniform(0, min(PREVIEW_SHAPE) - PATCH_SIDE_SAMPLES, (3, TARGET_PATCH_COUNT, 1))
    indices = (centres + np.indices([PATCH_SIDE_SAMPLES] * 3).reshape(3, 1, -1)).astype(np.float32)
    mask = ndimage.gaussian_filter(rng.random(LESION_GRID_SHAPE, np.float32), 3) > 0.51
    plane = rng.random(PLANE_SHAPE, np.float32)
    return [
        (
            "Registration: patch values and gradients",
            lambda: TrilinearCells(preview.voxels, indices).interpolate_with_gradients(),
            sample_tensor_with_gradients,
            [preview.voxels, indices],
        ),
        (
            "Registration: 3D Gaussian blur",
            lambda: apply_gaussian_blur(preview.voxels, preview.grid, SIGMA_VOXELS * preview.grid.spacing),
            lambda voxels: blur_tensor(voxels, round(BLUR_RADIUS_SIGMAS * SIGMA_VOXELS)),
            [preview.voxels],
        ),
        (
            "Resampling: warp a phase",
            lambda: phase.resample(phase.grid, transform),
            warp_tensor,
            [phase.voxels, field.astype(np.float32)],
        ),
        (
            "Resampling: to the grid of a phase",
            lambda: preview.resample(phase.grid),
            lambda voxels: resize_tensor(voxels, PHASE_SHAPE),
            [preview.voxels],
        ),
        (
            "Post-processing: connected components",
            lambda: ndimage.label(mask, np.ones((3, 3, 3))),
            label_tensor,
            [mask],
        ),
        ("Post-processing: dilation", lambda: dilate_with_box(mask, (1, 1, 1)), dilate_tensor, [mask]),
        (
            "Features: blur a lesion's slice",
            lambda: blur_plane(plane, SIGMA_VOXELS),
            lambda pixels: blur_tensor(pixels, 4 * SIGMA_VOXELS),
            [plane],
        ),
    ]


def measure_milliseconds(function):
    return 1000 * min(timeit.repeat(function, number=1, repeat=REPEAT_COUNT))


def measure_torch_milliseconds(function, arrays, device):
    return measure_milliseconds(
        lambda: function(*(torch.from_numpy(array)[None, None].to(device) for array in arrays)).cpu()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"), nargs="?", default="cpu")
    device = parser.parse_args().device
    configure_runtime()
    for name, function, torch_function, arrays in list_operations(np.random.default_rng(0)):
        torch_ms = measure_torch_milliseconds(torch_function, arrays, device)
        print(f"{name}: {measure_milliseconds(function):.2f} ms; torch on {device} {torch_ms:.2f} ms")
    import_seconds = timeit.timeit(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True), number=1)
    print(f"A process that only imports torch: {import_seconds:.1f} s")


if __name__ == "__main__":
    main()
