"""Model settings. They are separate from the models, so that loading settings does not import torch."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from processing.core.phases import Modality, Phase

NnUnetTask = Literal["liver", "lesions", "segments", "vessels"]
StructureName = Literal["portal_vein", "hepatic_veins", "gallbladder", "aorta"]


def _validate_orientation(code: str) -> str:
    if len(code) != 3 or not all(set(code) & set(axis) for axis in ("LR", "PA", "SI")):
        raise ValueError("orientation must have three directions, one for each axis, such as LPS or RAS")
    return code


class ModelConfig(BaseModel, frozen=True, extra="forbid"):
    """A model directory written by `train` or by nnU-Net v2. All fields except `path` apply only to nnU-Net."""

    path: Path
    channels: tuple[Phase | Literal["reference"], ...] | None = None
    labels: tuple[int, ...] | None = None
    structures: dict[StructureName, tuple[int, ...]] = Field(default_factory=dict)
    """The label values of other structures, in a liver or vessel model."""
    folds: tuple[int | Literal["all"], ...] | None = None
    checkpoint: str = "checkpoint_final.pth"
    modality: Modality | None = None
    orientation: Annotated[str, AfterValidator(_validate_orientation)] | None = None
    mirror: bool = True
    tile_step: float = Field(0.5, ge=0.1, le=1)
    crop_margin_mm: float | None = Field(None, ge=0)
    skip_distant_tiles: bool = True
    linear_resampling: bool = False
    full_precision: bool = False


class VolumeModelsConfig(BaseModel, frozen=True, extra="forbid"):
    """The CT or MRI model for each task; None selects the bundled model."""

    liver: ModelConfig | None = None
    lesions: ModelConfig | None = None
    segments: ModelConfig | None = None
    vessels: ModelConfig | None = None


class ModelSetConfig(VolumeModelsConfig, frozen=True, extra="forbid"):
    ct: VolumeModelsConfig = VolumeModelsConfig()
    mr: VolumeModelsConfig = VolumeModelsConfig()
    """nnU-Net models for one modality, which take precedence."""
    detector: ModelConfig | None = None
    ceus: ModelConfig | None = None
    """The CEUS classifier, which has no bundled model."""
