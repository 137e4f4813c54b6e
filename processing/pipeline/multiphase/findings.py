"""The result of a CT or MRI analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from processing.core.phases import Phase
from processing.core.volume import Array, Volume
from processing.dicom.headers import Image
from processing.dicom.stacks import Stack
from processing.lirads.assessment import Assessment
from processing.lirads.diagnostic_table import BENIGN_CATEGORIES, Category
from processing.lirads.features import FeatureMap
from processing.lirads.growth import SizeChange
from processing.lirads.overrides import NO_OVERRIDES, ReaderOverrides
from processing.lirads.prior_exam import SizeMeasurement
from processing.pipeline.multiphase.context import AnalysisContext
from processing.pipeline.multiphase.features.diameter import Diameter
from processing.pipeline.multiphase.features.lesion_roi import LesionRoi
from processing.pipeline.multiphase.features.treatment_response import TreatmentResponse
from processing.pipeline.multiphase.phases.series_selection import SeriesSelection
from processing.pipeline.multiphase.registration import Registration
from processing.pipeline.multiphase.segmentation.postprocessing import LesionCandidate, SegmentedLesion
from processing.pipeline.multiphase.vein_finding import VeinFinding
from processing.pipeline.results import AnalysisResult


@dataclass(frozen=True, eq=False)
class Observation:
    number: int
    tracking_uid: str
    lesion: SegmentedLesion
    diameter: Diameter
    features: FeatureMap
    assessment: Assessment
    roi: LesionRoi
    segments: tuple[int, ...] = ()
    """The Couinaud segments, by descending overlap."""
    sizes: tuple[SizeMeasurement, ...] = ()
    """One measurement per exam that showed the observation. The last is from this exam."""
    change: SizeChange | None = None
    notes: tuple[str, ...] = ()
    overrides: ReaderOverrides = NO_OVERRIDES
    response: TreatmentResponse | None = None
    """Set for a treated observation, even if the reader has given it another category than LR-TR."""
    vein_finding: VeinFinding | None = None

    @property
    def has_tumour_in_vein(self) -> bool:
        """True if the reader marked tumour in vein, whatever the category."""
        return self.overrides.tumour_in_vein or self.overrides.category is Category.LR_TIV

    @property
    def is_tumour_in_vein_suspected(self) -> bool:
        """True if the software suspects tumour in vein, and the reader has neither confirmed nor dismissed it."""
        is_decided = self.has_tumour_in_vein or self.overrides.vein_dismissed
        return bool(self.vein_finding and self.vein_finding.is_tumour_suspected and not is_decided)

    @property
    def clearest_phase(self) -> Phase:
        """The phase in which the observation is most visible."""
        return self.roi.clearest_phase

    @property
    def mask(self) -> Volume:
        """The binary mask, on a crop of the reference grid."""
        return self.lesion.mask

    @property
    def is_benign(self) -> bool:
        return self.assessment.category in BENIGN_CATEGORIES

    @property
    def size_mm(self) -> int:
        return self.overrides.size_mm or self.diameter.rounded_mm

    @property
    def centre_mm(self) -> Array:
        return self.mask.compute_centroid()

    @property
    def title(self) -> str:
        """The number, category and size, short enough for a DICOM Segment Label."""
        category_text = self.assessment.label
        if self.assessment.highest_possible_category:
            category_text += f", could be {self.assessment.highest_possible_category}"
        return f"#{self.number} {category_text}, {self.size_mm} mm"


@dataclass(frozen=True, eq=False)
class SegmentedImages:
    """The registered images and the liver mask, on the reference grid in canonical orientation."""

    context: AnalysisContext
    liver: Volume

    @property
    def reference(self) -> Volume:
        return self.context.phases[self.context.reference].source


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiphaseFindings(AnalysisResult):
    selection: SeriesSelection
    notes: tuple[str, ...] = ()
    registrations: Mapping[Phase, Registration] = field(default_factory=dict)
    segmented: SegmentedImages | None = None
    """None for a declined study."""
    observations: tuple[Observation, ...] = ()
    """The dominant observation, then the others by descending urgency."""
    is_corrected: bool = False
    """True if a user supplied or reviewed the masks."""
    suggestions: tuple[LesionCandidate, ...] = ()
    """Possible lesions that are too uncertain to be observations, for a reader to accept or ignore."""
    candidates: tuple[LesionCandidate, ...] = ()
    """Every lesion that the model proposed, with its confidence, before boundary refinement."""
    lesion_probabilities: Volume | None = None
    """The lesion model's output on its own grid, which guides a reader's clicks."""
    afp_ng_ml: float | None = None
    """The serum alpha-fetoprotein that the reader entered."""

    @property
    def images(self) -> SegmentedImages:
        if self.segmented is None:
            raise ValueError("a declined study has no images")
        return self.segmented

    @property
    def reference(self) -> Stack:
        """The source stack that the result objects refer to."""
        return self.selection.unreadable_stack or self.selection.phases[self.selection.reference_phase].stack

    @property
    def next_number(self) -> int:
        """The lowest observation number above all that this exam and its priors have used."""
        prior = self.images.context.prior
        first_number = prior.next_number if prior else 1
        return max([first_number, *(observation.number + 1 for observation in self.observations)])

    @property
    def most_urgent_observation(self) -> Observation | None:
        """The first observation with the highest category. It need not be the dominant one."""
        return max(self.observations, key=lambda observation: observation.assessment.rank, default=None)

    @property
    def headline(self) -> str:
        if self.selection.decline_reason:
            return "Declined"
        most_urgent = self.most_urgent_observation
        if not most_urgent and self.signature:
            return "The reader marked no observation."
        if not most_urgent:
            qualifier = "in a partial read" if self.limitations else "by the software"
            return f"No observation found {qualifier}. This does not mean that the exam is normal."
        observation_count = len(self.observations)
        count_text = "1 observation" if observation_count == 1 else f"{observation_count} observations"
        benign_count = sum(observation.is_benign for observation in self.observations)
        if benign_count:
            count_text += f", {benign_count} benign"
        headline = f"{count_text}; highest: {most_urgent.assessment.label}"
        if any(observation.is_tumour_in_vein_suspected for observation in self.observations):
            headline += "; suspected tumour in vein"
        return headline

    def format_title(self, version: int) -> str:
        version_label = self.format_version_label(version)
        if self.signature:
            return f"LI-RADS read by {self.signature.display_name}, {version_label}"
        title = f"Automatic LI-RADS read, liver {self.selection.modality}, {version_label}"
        return f"{title}: replaces the earlier read" if version > 1 else title

    def format_location(self, observation: Observation) -> str:
        """Return the series, image and frame on which `observation` was measured."""
        image = self.find_source_image(observation.diameter)
        return format_image_location(self.reference.name, image.instance_number, image.frame_number)

    def find_source_image(self, diameter: Diameter) -> Image:
        """Return the image of the reference stack that is nearest to the midpoint of `diameter`."""
        midpoint_indices = self.reference.grid.map_patient_to_indices(diameter.endpoints_mm.mean(axis=0))
        return self.reference.get_nearest_image(round(float(midpoint_indices[0])))

    def find_slice_index(self, diameter: Diameter) -> int:
        """Return the index of the slice of `images` on which `diameter` was measured."""
        return round(float(self.images.reference.grid.map_patient_to_indices(diameter.endpoints_mm[0])[0]))


def format_image_location(series_name: str, instance_number: float | None, frame_number: float | None = None) -> str:
    """Return text such as "series 5, image 1, frame 40", without the numbers that are None."""
    numbers = {"image": instance_number, "frame": frame_number}
    return ", ".join(
        [series_name, *(f"{label} {number:.0f}" for label, number in numbers.items() if number is not None)]
    )
