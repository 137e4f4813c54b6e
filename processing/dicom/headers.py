"""Parses the header of a DICOM file into immutable records, without decoding pixel data."""

import functools
import math
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path

import numpy as np
from pydicom.datadict import dictionary_description
from pydicom.uid import UID

from processing.core.errors import InputError
from processing.core.phases import ULTRASOUND_MODALITY
from processing.dicom.acquisition import AcquisitionParameters, read_acquisition_parameters
from processing.dicom.attributes import Attributes, PrivateTag, read_attributes, read_contrast_agent
from processing.dicom.enhanced_frames import iter_frame_attributes
from processing.dicom.patient import Patient, compute_age_years, compute_patient_key, read_patient
from processing.dicom.transfer_syntaxes import (
    CLASSIC_CLASSES,
    CODECS,
    LOSSY_SYNTAXES,
    MODALITY_BY_SOP_CLASS,
    ULTRASOUND_CLASSES,
)

MAX_PIXELS = 4096 * 4096
MIN_PIXEL_SPACING_MM = 0.05
MAX_PIXEL_SPACING_MM = 10
MAX_FIELD_OF_VIEW_MM = 2000
ORTHONORMALITY_TOLERANCE = 0.04
PHILIPS_SCALE_SLOPE_TAG = PrivateTag(0x2005, 0x0E, "Philips MR Imaging DD 001")

ImageKey = tuple[str, int | None]
"""The SOP Instance UID and the frame number."""


@dataclass(frozen=True)
class Study:
    uid: str
    patient: Patient
    age_years: float | None
    study_date: date | None = None
    patient_key: str | None = None
    description: str = ""
    procedure: str = ""
    """The descriptions and code meanings of the performed procedure."""


@dataclass(frozen=True)
class Series:
    uid: str
    number: int | None
    description: str
    modality: str
    protocol: str = ""
    """Protocol Name, and for ultrasound the exam type in Image Type."""
    body_part: str = ""


@dataclass(frozen=True)
class Instance:
    """A DICOM file, with the attributes that all its frames share."""

    path: Path
    uid: str
    class_uid: str
    is_lossy: bool


@dataclass(frozen=True)
class Image:
    """A classic image, or one frame of an Enhanced object."""

    instance: Instance
    frame_number: int | None
    """One-based; None for a classic image."""
    study: Study
    series: Series
    acquisition: AcquisitionParameters
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    thickness_mm: float | None
    slice_spacing_mm: float | None
    """The declared Spacing Between Slices."""
    instance_number: float | None
    time_markers: tuple[float | None, ...]
    """The attribute values that may distinguish the time points of a series, the most reliable first."""
    acquisition_seconds: float | None
    """Seconds since `datetime.min`, so that differences remain valid across midnight."""
    trigger_seconds: float | None
    rescale_slope: float
    rescale_intercept: float | None
    contrast_agent: str

    @property
    def path(self) -> Path:
        return self.instance.path

    @property
    def uid(self) -> str:
        return self.instance.uid

    @property
    def key(self) -> ImageKey:
        return self.uid, self.frame_number

    @property
    def name(self) -> str:
        """Identifies the image in messages."""
        return f"image {self.uid}" if self.frame_number is None else f"frame {self.frame_number} of image {self.uid}"


@dataclass(frozen=True)
class NonVolumeInstance:
    """A DICOM object or a frame that cannot be part of a volume."""

    study: Study
    series: Series
    reason: str
    is_damaged: bool = False
    """True for a CT or MR image that is excluded only because it is invalid."""
    ultrasound_path: Path | None = None
    """The file, if it is an ultrasound image or cine."""


@dataclass(frozen=True)
class EnhancedInstance:
    """An Enhanced multi-frame object."""

    study: Study
    series: Series
    frames: tuple[Image | NonVolumeInstance, ...]


Header = Image | NonVolumeInstance | EnhancedInstance


def read_header(path: Path) -> Header:
    """Read and parse the header of `path`. Raise InputError unless it is a DICOM file that belongs to a study."""
    try:
        header, syntax = read_attributes(path)
    except InputError as error:
        raise InputError(f"{path.name} is not a readable DICOM file: {error}") from error
    except Exception as error:  # pydicom raises many exception types for a damaged file
        raise InputError(f"{path.name} is not a readable DICOM file ({type(error).__name__})") from error
    return parse_header(path, header, syntax)


def parse_header(path: Path, header: Attributes, syntax: UID) -> Header:
    """Convert `header` to a record. An unsupported or invalid object becomes a `NonVolumeInstance` with the reason."""
    study = _parse_study(header)
    if not study.uid:
        raise InputError(f"{path.name} is not a DICOM file of a study")
    sop_class = UID(header.get_text("SOPClassUID"))
    series = _parse_series(header, sop_class)
    if sop_class in ULTRASOUND_CLASSES:
        series = replace(series, modality=ULTRASOUND_MODALITY)
        return NonVolumeInstance(study, series, "ultrasound", ultrasound_path=path)
    if sop_class not in MODALITY_BY_SOP_CLASS:
        class_name = sop_class.name if sop_class.is_valid else "an object without a valid SOP class"
        return NonVolumeInstance(study, series, f"{class_name} is not read; only CT, MR and ultrasound images are")
    if _is_colour_image(header):
        return NonVolumeInstance(study, series, "colour image")
    is_lossy = syntax in LOSSY_SYNTAXES or header.get_text("LossyImageCompression") == "01"
    instance = Instance(path, header.get_text("SOPInstanceUID"), sop_class, is_lossy)
    try:
        return _parse_instance(instance, header, syntax, study, series)
    except InputError as error:
        reason = str(error)
    except Exception as error:  # pydicom parses values lazily, on first access
        reason = f"damaged header in {path.name} ({type(error).__name__})"
    return NonVolumeInstance(study, series, reason, is_damaged=True)


def _parse_study(header: Attributes) -> Study:
    study_date = header.get_date("StudyDate")
    return Study(
        uid=header.get_text("StudyInstanceUID"),
        patient=read_patient(header),
        age_years=compute_age_years(header),
        # A plain date, because pydicom's DA subclass formats itself as YYYYMMDD.
        study_date=date(study_date.year, study_date.month, study_date.day) if study_date else None,
        patient_key=compute_patient_key(header),
        description=header.get_text("StudyDescription"),
        procedure=_read_procedure(header),
    )


def _read_procedure(header: Attributes) -> str:
    texts = [header.get_text("RequestedProcedureDescription"), header.get_text("PerformedProcedureStepDescription")]
    texts += [header.with_layers(item).get_text("CodeMeaning") for item in header.get_items("ProcedureCodeSequence")]
    return "; ".join(text for text in texts if text)


def _parse_series(header: Attributes, sop_class: UID) -> Series:
    series_number = header.get_number("SeriesNumber")
    exam_types = header.get_code_strings("ImageType")[2:3] if sop_class in ULTRASOUND_CLASSES else ()
    return Series(
        uid=header.get_text("SeriesInstanceUID"),
        number=None if series_number is None else int(series_number),
        description=header.get_text("SeriesDescription") or header.get_text("ProtocolName"),
        modality=MODALITY_BY_SOP_CLASS.get(sop_class) or header.get_text("Modality").upper(),
        protocol=" ".join([header.get_text("ProtocolName"), *exam_types]).strip(),
        body_part=header.get_text("BodyPartExamined").upper(),
    )


def _is_colour_image(header: Attributes) -> bool:
    samples_per_pixel = header.get_binary_number("SamplesPerPixel") or 1
    return samples_per_pixel != 1 or header.get_code_strings("PhotometricInterpretation") == ("PALETTE COLOR",)


def _parse_instance(
    instance: Instance, header: Attributes, syntax: UID, study: Study, series: Series
) -> Image | EnhancedInstance:
    """Parse a CT or MR object. An invalid frame of an Enhanced object does not invalidate the other frames."""
    if syntax not in CODECS:
        raise InputError(f"its transfer syntax, {syntax.name}, is not supported")
    if not instance.uid or not series.uid:
        raise InputError("it has no SOP Instance UID or no Series Instance UID")
    if instance.class_uid in CLASSIC_CLASSES.values():
        return _parse_image(instance, None, header, study, series)
    frames: list[Image | NonVolumeInstance] = []
    for frame_number, frame_header in enumerate(iter_frame_attributes(header), start=1):
        try:
            frames.append(_parse_image(instance, frame_number, frame_header, study, series))
        except InputError as error:
            frames.append(NonVolumeInstance(study, series, str(error), is_damaged=True))
    return EnhancedInstance(study, series, tuple(frames))


def _parse_image(
    instance: Instance, frame_number: int | None, header: Attributes, study: Study, series: Series
) -> Image:
    position = _require_numbers(header, "ImagePositionPatient", 3)
    orientation = _require_numbers(header, "ImageOrientationPatient", 6)
    pixel_spacing_mm = _require_numbers(header, "PixelSpacing", 2)
    matrix = read_matrix(header)
    _validate_geometry(matrix, pixel_spacing_mm, orientation)

    rescale_slope, rescale_intercept = _read_rescale_parameters(header)
    acquisition_seconds = _read_acquisition_seconds(header)
    instance_number = header.get_number("InstanceNumber")
    trigger_ms = _read_frame_or_image_number(header, "NominalCardiacTriggerDelayTime", "TriggerTime")
    return Image(
        instance=instance,
        frame_number=frame_number,
        study=study,
        series=series,
        acquisition=read_acquisition_parameters(header, matrix, pixel_spacing_mm),
        position=position,
        orientation=orientation,
        thickness_mm=abs(header.get_number("SliceThickness") or 0) or None,
        slice_spacing_mm=abs(header.get_number("SpacingBetweenSlices") or 0) or None,
        instance_number=instance_number,
        time_markers=(
            _read_frame_or_image_number(header, "TemporalPositionIndex", "TemporalPositionIdentifier"),
            _read_frame_or_image_number(header, "FrameAcquisitionNumber", "AcquisitionNumber"),
            trigger_ms,
            acquisition_seconds,
            # Canon may give every volume the same temporal index, and store each in its own object or stack.
            instance_number if frame_number else None,
            header.get_number("StackID"),
        ),
        acquisition_seconds=acquisition_seconds,
        trigger_seconds=None if trigger_ms is None else trigger_ms / 1000,
        rescale_slope=rescale_slope,
        rescale_intercept=rescale_intercept,
        contrast_agent=read_contrast_agent(header),
    )


def read_matrix(header: Attributes) -> tuple[int, int]:
    """Return Rows and Columns, each 0 if absent."""
    return int(header.get_binary_number("Rows") or 0), int(header.get_binary_number("Columns") or 0)


def is_valid_matrix(matrix: tuple[int, int]) -> bool:
    return min(matrix) >= 2 and matrix[0] * matrix[1] <= MAX_PIXELS


@functools.lru_cache  # the images of a series have the same values
def _validate_geometry(
    matrix: tuple[int, int], pixel_spacing_mm: tuple[float, ...], orientation: tuple[float, ...]
) -> None:
    if not is_valid_matrix(matrix):
        raise InputError(f"its matrix of {matrix[0]} x {matrix[1]} is empty or above 4096 x 4096")
    is_spacing_in_range = all(MIN_PIXEL_SPACING_MM <= spacing <= MAX_PIXEL_SPACING_MM for spacing in pixel_spacing_mm)
    if not is_spacing_in_range or max(np.multiply(matrix, pixel_spacing_mm)) > MAX_FIELD_OF_VIEW_MM:
        raise InputError(
            f"its Pixel Spacing is outside {MIN_PIXEL_SPACING_MM} to {MAX_PIXEL_SPACING_MM} mm, "
            f"or gives a field of view above {MAX_FIELD_OF_VIEW_MM} mm"
        )
    directions = np.reshape(orientation, (2, 3))
    if np.abs(directions @ directions.T - np.eye(2)).max() > ORTHONORMALITY_TOLERANCE:
        raise InputError("its Image Orientation (Patient) is not two perpendicular unit vectors")


def _read_rescale_parameters(header: Attributes) -> tuple[float, float | None]:
    """Return the slope and intercept. For Philips they undo the scaling that differs between series."""
    slope = header.get_number("RescaleSlope") or 1.0
    intercept = header.get_number("RescaleIntercept")
    philips_scale = next(iter(header.get_private_values(PHILIPS_SCALE_SLOPE_TAG)), None)
    if isinstance(philips_scale, float) and 0 < philips_scale < math.inf:
        return 1 / philips_scale, (intercept or 0) / (slope * philips_scale)
    return slope, intercept


def _read_frame_or_image_number(header: Attributes, enhanced_keyword: str, classic_keyword: str) -> float | None:
    """Return the binary attribute of an Enhanced frame, or else its DS or IS equivalent in a classic image."""
    value = header.get_binary_number(enhanced_keyword)
    return header.get_number(classic_keyword) if value is None else value


def _require_numbers(header: Attributes, keyword: str, value_count: int) -> tuple[float, ...]:
    values = header.get_numbers(keyword)
    if len(values) != value_count:
        raise InputError(f"it has no valid {dictionary_description(keyword)}")
    return values


def _read_acquisition_seconds(header: Attributes) -> float | None:
    acquired_at = (
        header.get_datetime("FrameAcquisitionDateTime")
        or combine_date_and_time(header, "AcquisitionDate", "AcquisitionTime")
        or header.get_datetime("AcquisitionDateTime")
    )
    return convert_to_seconds(acquired_at)


def combine_date_and_time(header: Attributes, date_keyword: str, time_keyword: str) -> datetime | None:
    """Return None without a time. An absent date falls back to Study Date, and then to `date.min`."""
    time_part = header.get_time(time_keyword)
    if time_part is None:
        return None
    return datetime.combine(header.get_date(date_keyword) or header.get_date("StudyDate") or date.min, time_part)


def convert_to_seconds(timestamp: datetime | None) -> float | None:
    """Return the seconds since `datetime.min`."""
    return None if timestamp is None else (timestamp - datetime.min).total_seconds()
