"""Labels from the bundled networks, so that fine-tuning does not erase the outputs that a data set lacks."""

from processing.core.masks import FOREGROUND_THRESHOLD
from processing.offline.training.cases import Structure
from processing.offline.training.labelled_exam import LabelledExam
from processing.pipeline.multiphase.segmentation.segmenter import Segmenter


def add_pseudo_labels(exam: LabelledExam, segmenter: Segmenter) -> LabelledExam:
    """Add the spleen, kidneys, veins, gallbladder and aorta that `segmenter` predicts."""
    organs = segmenter.organ_model.predict_organs(exam.reference_image)
    liver = exam.masks[Structure.LIVER]
    probabilities = {Structure.SPLEEN: organs.spleen, Structure.KIDNEYS: organs.kidneys}
    liver_probabilities = liver.with_voxels(liver.voxels.astype("float32"))
    predicted = segmenter.lesion_model.predict_lesions(exam.phases, liver_probabilities, exam.info.kind.modality)
    for name, volume in predicted.structures.items():
        probabilities[Structure[name.upper()]] = volume
    # The lesion network sees only the liver's surroundings, and the aorta continues beyond them.
    if organs.aorta:
        probabilities[Structure.AORTA] = organs.aorta
    masks = {
        structure: volume.with_voxels(volume.voxels > FOREGROUND_THRESHOLD)
        for structure, volume in probabilities.items()
    }
    return exam.add_masks(masks, masks)
