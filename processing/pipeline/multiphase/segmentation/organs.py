"""First segmentation stage: the liver, and the organs whose enhancement identifies the contrast phase."""

from dataclasses import dataclass
from functools import cached_property

from processing.core.intensity import compute_log_ratio, estimate_tissue_level, prepare_intensities
from processing.core.masks import keep_largest_component, threshold_volume
from processing.core.volume import Grid, Volume
from processing.inference.model_package import ModelPackage
from processing.pipeline.multiphase.segmentation.structures import STRUCTURE_NAMES

MIN_LIVER_ML = 250
MIN_LIVER_CONFIDENCE = 0.85
GRID_INSET_MM = 1


@dataclass(frozen=True, eq=False)
class OrganProbabilities:
    """Probability maps on one axial grid. `liver` is a single connected component."""

    liver: Volume
    spleen: Volume
    kidneys: Volume
    portal_vein: Volume | None = None
    """None, like the following, if the model has no such output."""
    hepatic_veins: Volume | None = None
    gallbladder: Volume | None = None
    aorta: Volume | None = None

    @cached_property
    def liver_mask(self) -> Volume:
        return threshold_volume(self.liver)

    @property
    def is_liver_detected(self) -> bool:
        """False for a small or low-confidence mask, which the network predicts for other body parts."""
        if self.liver_mask.volume_ml < MIN_LIVER_ML:
            return False
        return float(self.liver.voxels[self.liver_mask.voxels].mean()) >= MIN_LIVER_CONFIDENCE


@dataclass(frozen=True, eq=False)
class OrganModel:
    model: ModelPackage

    def predict_organs(self, image: Volume) -> OrganProbabilities:
        grid = Grid.create_covering(image.grid.corners, self.model.spacing, margin_mm=-GRID_INSET_MM)
        voxels = prepare_intensities(image).resample(grid).voxels
        inputs = compute_log_ratio(voxels, estimate_tissue_level(voxels))[None]
        liver, spleen, kidneys, *structures = self.model.predict(inputs)
        return OrganProbabilities(
            liver=Volume(keep_largest_component(liver), grid),
            spleen=Volume(spleen, grid),
            kidneys=Volume(kidneys, grid),
            **{name: Volume(voxels, grid) for name, voxels in zip(STRUCTURE_NAMES, structures, strict=False)},
        )
