"""The compact form in which training keeps a labelled exam.

Positions are (slice, row, column) millimetres from the centre of the first voxel.
"""

from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from scipy import ndimage
from torch import Tensor

from processing.core.phases import Modality, Phase, select_reference_phase
from processing.core.volume import Array

LIVER_LEVEL = 60
"""The stored value of the liver's median. One step is then about 3 HU."""
PARENCHYMA_STEP_MM = 6
NOT_IMAGED = 255
"""The stored value of a voxel that a phase does not cover."""


class Structure(IntEnum):
    """Bit indices in `TrainingCase.masks`. LIVER includes its lesions and veins."""

    LIVER = 0
    LESION = 1
    PORTAL_VEIN = 2
    HEPATIC_VEINS = 3
    GALLBLADDER = 4
    AORTA = 5
    SPLEEN = 6
    KIDNEYS = 7
    BODY = 8
    IGNORED = 9
    """Excluded from the loss of every structure."""
    UNCERTAIN = 10
    """Excluded from the loss of every structure but the liver and its lesions."""

    @property
    def is_vein(self) -> bool:
        return self in (Structure.PORTAL_VEIN, Structure.HEPATIC_VEINS)


class ImageKind(StrEnum):
    CT = "CT"
    WINDOWED_CT = "windowed CT"
    CONTRAST_MR = "contrast MRI"
    UNENHANCED_MR = "unenhanced MRI"
    SIMULATED = "simulated"
    NON_ABDOMINAL = "non-abdominal"

    @property
    def modality(self) -> Modality:
        return Modality.CT if self in (ImageKind.CT, ImageKind.WINDOWED_CT) else Modality.MR


class CaseInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: ImageKind
    labelled: frozenset[Structure]
    """The structures whose masks are complete. An empty mask of any other structure means unknown."""
    has_extrahepatic_veins: bool = False
    """Whether the vein masks continue outside the liver."""
    has_measurable_lesions: bool = True
    """False for treated or diffuse tumours, which are neither copied into other livers nor measured."""
    is_liver_predicted: bool = False
    """True if the liver mask is the bundled organ network's, so that it is trained on but not scored against."""
    has_model_labelled_lesions: bool = False
    sampling_weight: float = 1.0
    """Relative to the other cases of the same kind."""


class _Header(BaseModel):
    info: CaseInfo
    phases: tuple[Phase, ...]
    spacing_mm: tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class ParenchymaSamples:
    """Positions at which lesions may be inserted."""

    points_mm: Array
    surface_distances_mm: Array
    lesion_distances_mm: Array


@dataclass(frozen=True, eq=False)
class TrainingCase:
    info: CaseInfo
    phases: tuple[Phase, ...]
    spacing_mm: tuple[float, float, float]
    images: Tensor
    """uint8, (phase, slice, row, column), registered to each other."""
    masks: Tensor
    """int16, (slice, row, column), with one bit per Structure."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Memory-map the case that `save` wrote, so that memory use does not grow with the number of cases."""
        header = _Header.model_validate_json((directory / "case.json").read_bytes())
        images = torch.from_numpy(np.load(directory / "images.npy", mmap_mode="c"))
        masks = torch.from_numpy(np.load(directory / "masks.npy", mmap_mode="c"))
        return cls(header.info, header.phases, header.spacing_mm, images, masks)

    def save(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        np.save(directory / "images.npy", self.images.numpy())
        np.save(directory / "masks.npy", self.masks.numpy())
        header = _Header(info=self.info, phases=self.phases, spacing_mm=self.spacing_mm)
        (directory / "case.json").write_text(header.model_dump_json())

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device), masks=self.masks.to(device))

    def get_mask(self, structure: Structure) -> Array:
        return (self.masks & (1 << structure)).bool().cpu().numpy()

    @property
    def reference_phase(self) -> Phase:
        return select_reference_phase(self.phases)

    @cached_property
    def parenchyma(self) -> ParenchymaSamples:
        step = np.maximum(np.rint(PARENCHYMA_STEP_MM / np.array(self.spacing_mm)), 1).astype(int)
        subsample = tuple(slice(None, None, n) for n in step)
        spacing_mm = step * self.spacing_mm
        liver = self.get_mask(Structure.LIVER)[subsample]
        occupied = (self.get_mask(Structure.LESION) | self.get_mask(Structure.IGNORED))[subsample] & liver
        is_free = liver & ~occupied
        surface_distances = ndimage.distance_transform_edt(np.pad(liver, 1), spacing_mm)[1:-1, 1:-1, 1:-1]
        lesion_distances = np.full(liver.shape, np.inf)
        if occupied.any():
            lesion_distances = ndimage.distance_transform_edt(~occupied, spacing_mm)
        return ParenchymaSamples(
            np.argwhere(is_free) * spacing_mm, surface_distances[is_free], lesion_distances[is_free]
        )

    @cached_property
    def lesion_points_mm(self) -> list[Array]:
        """Up to about 100 positions inside each lesion."""
        component_labels, _ = ndimage.label(self.get_mask(Structure.LESION))
        points = []
        for indices in ndimage.value_indices(component_labels, ignore_value=0).values():
            step = max(len(indices[0]) // 100, 1)
            points.append(np.column_stack(indices)[::step] * self.spacing_mm)
        return points
