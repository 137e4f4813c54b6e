"""Reads and writes NIfTI with nibabel, because ITK refuses an sform that is sheared, however slightly."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

NIFTI_SUFFIXES = (".nii", ".nii.gz")
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""It is its own inverse."""
MM_PER_UNIT = {"meter": 1000, "micron": 0.001}


def has_nifti_suffix(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI_SUFFIXES)


def read_nifti(path: Path) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """Return the voxels in the file's axis order, and the 4 x 4 matrix that maps their indices to LPS millimetres."""
    import nibabel  # slow to import, and not needed for DICOM

    image: Any = nibabel.load(path, mmap=False)
    header = image.header
    if header["sform_code"] or header["qform_code"]:
        affine = RAS_TO_LPS @ image.affine
    else:
        affine = np.diag([*header["pixdim"][1:4], 1.0])
    affine[:3] *= MM_PER_UNIT.get(header.get_xyzt_units()[0], 1)
    return image.get_fdata(dtype=np.float32), affine


def write_nifti(path: Path, voxels: NDArray[Any], affine: NDArray[Any]) -> None:
    """Write `affine`, as `read_nifti` returns it, exactly in the sform and without any shear in the qform."""
    import nibabel

    image = nibabel.Nifti1Image(voxels, None, dtype=voxels.dtype)
    image.set_qform(RAS_TO_LPS @ affine, code="scanner")
    image.set_sform(RAS_TO_LPS @ affine, code="scanner")
    image.header.set_xyzt_units("mm")
    if path.suffix.lower() == ".gz":  # libdeflate is three times as fast as the zlib that nibabel uses
        path.write_bytes(imagecodecs.gzip_encode(image.to_bytes(), level=1))
    else:
        nibabel.save(image, path)
