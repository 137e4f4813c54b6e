"""The simulated inputs of the `width` benchmark. They are written directly, because analysing them would take hours."""

import datetime
import io
import random
import shutil
import zipfile

import numpy as np
from scipy.spatial import KDTree
from sqlalchemy import insert, select, update

from dicom_node.storage.tables import Delivery, ProblemKind, Run, SignedRead, StoredProblem, Study, StudyState
from processing.core.volume import Grid, Volume
from processing.dicom.study_loader import open_studies
from processing.inference.config import ModelSetConfig
from processing.lirads.prior_exam import PackedMask, PriorExamRecord, PriorObservation, SizeMeasurement
from processing.lirads.thresholds import Thresholds
from processing.offline.simulation.dicom_writer import DicomStudyWriter
from processing.offline.simulation.exam import LesionSpec, ScanProtocol, simulate_exam
from processing.offline.simulation.lesions import MajorFeatureFlags
from processing.offline.simulation.phantom import generate_phantom
from processing.pipeline.analysis import AnalysisOptions, analyze_study, load_models
from processing.pipeline.multiphase.external_masks import read_mask
from tests.benchmarks.agreement import CATEGORIES
from tests.benchmarks.records import populate_database
from tests.support import datasets
from tests.support.studies import write_study
from tests.support.tables import simulate_prediction_table

ACCESSION = "A1"
MAX_OBSERVATION_COUNT = 30
UNEXPIRED_FRACTION = 0.2
FAMILY_NAMES = ("MÜLLER", "SMITH", "NGUYEN", "GARCÍA", "KOWALSKI", "山田")
IMAGE_SHAPE = (192, 192)
IMAGES_PER_SERIES = 72
FOLLOW_UP_INTERVAL = datetime.timedelta(days=90)
FOLLOW_UP_OBSERVATION_COUNT = 5


def populate_worklist(store, study_count):
    """Insert delivered studies. The latest have a patient and a category, and the one with ACCESSION has a problem."""
    populate_database(store, study_count)
    rng = random.Random(0)
    with store.open_transaction() as session:
        keys = session.scalars(select(Study.key).order_by(Study.last_arrival.desc())).all()
        rows = [
            {
                "key": key,
                "expired": False,
                "patient_name": f"{rng.choice(FAMILY_NAMES)}^GIVEN{index}",
                "patient_id": f"P{index}",
                "date": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
                "category": rng.choice(CATEGORIES),
                "case_id": key,
                "signed_by": "Curie^Ann" if rng.random() < 0.8 else None,
            }
            for index, key in enumerate(keys[: int(study_count * UNEXPIRED_FRACTION)])
        ]
        session.execute(update(Study).values(expired=True))
        session.execute(update(Study), rows)
        key = session.scalars(select(Study.key).filter_by(accession=ACCESSION)).one()
        session.add(StoredProblem(study_key=key, kind=ProblemKind.REFUSED_IMAGES, detail="3 images were refused"))


def populate_follow_up(store, exam_count):
    """Insert the exams of one patient, with the keys "0", "1" and so on."""
    rng = random.Random(0)
    histories = [[] for _ in range(FOLLOW_UP_OBSERVATION_COUNT)]
    with store.open_transaction() as session:
        for index in range(exam_count):
            date = datetime.date(2010, 1, 1) + index * FOLLOW_UP_INTERVAL
            for sizes in histories:
                size_mm = rng.uniform(15, 40)
                sizes.append(SizeMeasurement(date=date, mm=size_mm, phase="portal", plane="axial", category="LR-5"))
            key = str(index)
            identity = {"key": key, "uid": key, "accession": key, "patient_key": "patient", "date": str(date)}
            session.add(Study(**identity, state=StudyState.DONE, input_revision=1, last_arrival=index, baseline_id=key))
            session.flush()
            baseline = _build_record(histories).model_dump_json()
            session.add(Run(id=key, study_key=key, input_revision=1, opened=index, finished=True, baseline=baseline))


def _build_record(histories):
    observations = [
        PriorObservation(number=number, tracking_uid=f"1.{number}", centre_mm=(0, 0, 0), category="LR-5", sizes=sizes)
        for number, sizes in enumerate(histories, start=1)
    ]
    return PriorExamRecord(
        study_uid="1",
        patient_key="",
        date=histories[0][-1].date,
        modality="MR",
        signed=True,
        complete=True,
        liver=PackedMask(centre_mm=(0, 0, 0), shape=(1, 1, 1), bits=b""),
        observations=observations,
        next_number=len(observations) + 1,
    )


def write_images(output_directory, image_count):
    """Write one study of noise with ACCESSION, and return its paths."""
    rng = np.random.default_rng(0)
    writer = DicomStudyWriter(output_directory)
    paths = []
    for series_number, start in enumerate(range(0, image_count, IMAGES_PER_SERIES), start=1):
        grid = Grid.create_axial((0, 0, 0), (min(IMAGES_PER_SERIES, image_count - start), *IMAGE_SHAPE), (3, 1, 1))
        volume = Volume(500 * rng.random(grid.shape, np.float32), grid)
        paths += writer.write_series(volume, series_number, 30 * series_number, AccessionNumber=ACCESSION)
    return paths


def build_zip_archive(paths):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    return buffer


def analyze_many_lesions(output_directory):
    """Return the paths and findings of an MRI with MAX_OBSERVATION_COUNT lesions, which are supplied as a mask."""
    features = MajorFeatureFlags(aphe=True, washout=True, capsule=True)
    specs = [LesionSpec(size_mm, features) for size_mm in np.linspace(18, 10, MAX_OBSERVATION_COUNT)]
    exam = simulate_exam(np.random.default_rng(1), generate_phantom(np.random.default_rng(0)), specs, ScanProtocol())
    _, paths = write_study(exam, output_directory / "study")
    labels = exam.liver.voxels.astype(np.uint8)
    centres_mm = [lesion.centre_mm for lesion in exam.lesions]
    radii_mm = np.array([lesion.size_mm / 2 for lesion in exam.lesions])
    distances_mm, lesion_indices = KDTree(centres_mm).query(exam.liver.get_foreground_points())
    labels[exam.liver.voxels] += distances_mm < radii_mm[lesion_indices]
    exam.liver.with_voxels(labels).save(output_directory / "mask.nii.gz")
    options = AnalysisOptions(mask=read_mask(output_directory / "mask.nii.gz"))
    with open_studies(output_directory / "study") as (study,):
        return paths, analyze_study(study, load_models(ModelSetConfig()), Thresholds(), options)


def copy_deliveries(store, copy_count):
    """Queue `copy_count` further copies of each queued object."""
    with store.open_transaction() as session:
        for delivery in session.scalars(select(Delivery)).all():
            directory = store.get_result_directory(delivery.run_id)
            columns = {name: getattr(delivery, name) for name in ("run_id", "study_key", "destination", "kind")}
            for index in range(copy_count):
                session.add(Delivery(**columns, file=f"{index}/{delivery.file}"))
                if not (directory / str(index)).exists():
                    (directory / str(index)).symlink_to(".")


def copy_signed_study(store, copy_count):
    """Add `copy_count` signed studies that share the case of the only signed one."""
    with store.open_transaction() as session:
        signed = session.scalars(select(SignedRead)).one()
        for key in map(str, range(copy_count)):
            study = {"key": key, "uid": key, "accession": key, "input_revision": 1, "last_arrival": 0, "state": "done"}
            session.execute(insert(Study), study)
            session.add(SignedRead(study_key=key, run_id=signed.run_id, user="ann", time=0, pairs=signed.pairs))


def write_prediction_table(path, lesion_count):
    table = simulate_prediction_table(lesion_count)
    table["pathology"] = np.where(table.aphe & table.washout, "HCC", "benign")
    table.to_csv(path, index=False)


def write_data_set(output_directory, exam_count):
    """Write tiny exams as pairs of an image and a label map."""
    datasets.write_image_label_pairs(output_directory)
    for path in list(output_directory.iterdir()):
        _, _, suffix = path.name.partition("_")
        for index in range(exam_count):
            shutil.copy(path, output_directory / f"exam{index}_{suffix}")
        path.unlink()
