"""Patient identity and age, used to detect mixed studies and paediatric exams. These values are never logged."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from processing.dicom.attributes import Attributes
from processing.dicom.character_sets import remove_diacritics

REPLACEMENT_CHARACTER_PATTERN = re.compile("[?\ufffd]+")
AGE_UNITS_PER_YEAR = {"D": 365, "W": 52, "M": 12}
NAME_COMPONENT_COUNT = 5
TRANSLITERATIONS = str.maketrans({"Ä": "AE", "Ö": "OE", "Ü": "UE", "Ø": "OE", "Å": "AA", "Æ": "AE"})


@dataclass(frozen=True)
class Patient:
    id: str = field(repr=False)
    name: str = field(repr=False)
    """The first non-empty component group in upper case, since devices drop the ideographic and phonetic groups."""
    birth_date: date | None = field(default=None, repr=False)
    issuer: str = field(default="", repr=False)


def read_patient(header: Attributes) -> Patient:
    names = [group.rstrip("^ ") for group in header.get_text("PatientName").upper().split("=")]
    birth_date = header.get_date("PatientBirthDate")
    return Patient(
        id=header.get_text("PatientID"),
        name=next((name for name in names if name), ""),
        birth_date=date.fromordinal(birth_date.toordinal()) if birth_date else None,
        issuer=header.get_text("IssuerOfPatientID"),
    )


def compute_patient_key(header: Attributes) -> str | None:
    """Hash Patient ID, its issuer and the birth date. Return None if the ID or the birth date is absent."""
    patient_id = header.get_text("PatientID")
    birth_date = header.get_date("PatientBirthDate")
    if not patient_id or not birth_date:
        return None
    identity = (patient_id, header.get_text("IssuerOfPatientID"), birth_date.isoformat())
    return hashlib.sha256(repr(identity).encode()).hexdigest()


def is_same_patient(patients: Iterable[Patient]) -> bool:
    """Compare the Patient IDs, names and birth dates within one study. An absent value contradicts no other."""
    distinct_patients = set(patients)
    ids = {patient.id for patient in distinct_patients if patient.id}
    birth_dates = {patient.birth_date for patient in distinct_patients if patient.birth_date}
    if len(ids) > 1 or len(birth_dates) > 1:
        return False
    names = {patient.name for patient in distinct_patients}
    return all(are_names_compatible(first, second) for first, second in itertools.combinations(names, 2))


def find_identity_mismatch(prior: Patient, current: Patient) -> str | None:
    """Return why the exam of `prior` cannot be attributed to `current`, or None if it can.

    The Patient IDs must be equal. The issuer and the birth date are optional. Names can change between exams, so they
    are compared only if a birth date is absent.
    """
    if not prior.id or not current.id:
        return "both exams need a Patient ID"
    if prior.id != current.id:
        return "its Patient ID differs"
    if prior.issuer and current.issuer and prior.issuer != current.issuer:
        return "its Issuer of Patient ID differs"
    if prior.birth_date and current.birth_date:
        return None if prior.birth_date == current.birth_date else "its birth date differs"
    if not are_names_compatible(prior.name, current.name):
        return "its patient name differs, and no birth date confirms the identity"
    return None


def are_names_compatible(first_name: str, second_name: str) -> bool:
    """Compare two upper-case DICOM person names.

    A missing component, an initial, a title, a transliteration and a replacement character are no contradiction.
    """
    if "^" not in first_name or "^" not in second_name:  # some systems put the whole name into the first component
        return _are_words_compatible(first_name, second_name)
    first_family, first_given, first_middle, _, first_suffix = _split_name(first_name)
    second_family, second_given, second_middle, _, second_suffix = _split_name(second_name)
    return (
        _are_words_compatible(first_family, second_family)
        and _are_words_compatible(first_given, second_given)
        and _are_words_compatible(first_middle, second_middle)
        and _are_words_compatible(first_suffix, second_suffix)
    )


def compute_age_years(header: Attributes) -> float | None:
    """Return the age at Study Date from the birth date, or else from Patient's Age."""
    birth_date = header.get_date("PatientBirthDate")
    study_date = header.get_date("StudyDate")
    if birth_date and study_date and birth_date < study_date:
        year_difference = study_date.year - birth_date.year
        is_before_birthday = (study_date.month, study_date.day) < (birth_date.month, birth_date.day)
        return year_difference - 1 if is_before_birthday else year_difference
    age_string = header.get_text("PatientAge").upper()
    with contextlib.suppress(ValueError):
        age_years = float(age_string.rstrip("DWMY")) / AGE_UNITS_PER_YEAR.get(age_string[-1:], 1)
        return age_years or None  # anonymisers write 000Y for an unknown age
    return None


def _split_name(name: str) -> list[str]:
    """Return the family name, given name, middle name, prefix and suffix."""
    return (name.split("^") + [""] * NAME_COMPONENT_COUNT)[:NAME_COMPONENT_COUNT]


def _are_words_compatible(first_text: str, second_text: str) -> bool:
    first_words, second_words = (re.findall(r"[^\s^,.-]+", text.replace("'", "")) for text in (first_text, second_text))
    if "".join(first_words) == "".join(second_words):
        return True
    return all(_is_same_word(first, second) for first, second in zip(first_words, second_words, strict=False))


def _is_same_word(first_word: str, second_word: str) -> bool:
    shorter, longer = sorted((first_word, second_word), key=len)
    if len(shorter) == 1 and shorter.isalpha() and shorter.isascii() and remove_diacritics(longer).startswith(shorter):
        return True
    if REPLACEMENT_CHARACTER_PATTERN.search(first_word + second_word):
        return re.sub("[^ -~]|[?]", "", first_word) == re.sub("[^ -~]|[?]", "", second_word)
    return not _list_spellings(first_word).isdisjoint(_list_spellings(second_word))


def _list_spellings(word: str) -> set[str]:
    return {remove_diacritics(word), remove_diacritics(word.translate(TRANSLITERATIONS))}


def format_person_name(person_name: str) -> str:
    """Return "Family, Given Middle" for each of a DICOM name's alphabetic, ideographic and phonetic forms."""
    forms = []
    for component_group in person_name.split("="):
        family_name, *other_names = component_group.split("^")
        forms.append(", ".join(filter(None, [family_name, " ".join(filter(None, other_names))])))
    return " / ".join(filter(None, forms))
