"""Turns the text of a worklist search into a condition on studies. Case and accents are ignored."""

import contextlib
import datetime
import re
import unicodedata

from sqlalchemy import ColumnElement, bindparam, select, true
from sqlalchemy.orm import Session

from dicom_node.storage.tables import Study
from processing.dicom.character_sets import remove_diacritics

LETTERS_WITHOUT_DECOMPOSITION = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i", "\u2019": "'"}
)
TRANSLITERATIONS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
TERM_PATTERN = re.compile(rf"(?:{DAY}[ -]{MONTH}[ -]\d{{4}}|{MONTH} {DAY} \d{{4}}|{MONTH} \d{{4}})(?!\S)|\S+")
"""Matches a date with the name of a month, or else one word."""
DATE_FORMATS = ("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%b %d %Y")
MONTH_FORMATS = ("%m %Y", "%Y %m", "%b %Y")
DAYS_AGO_BY_WORD = {"today": 0, "yesterday": 1}
LEAP_YEAR = 2000


def build_search_condition(session: Session, search_text: str, today: datetime.date) -> ColumnElement[bool]:
    """Return the condition that an unexpired study matches every term of `search_text`.

    Matching is done in Python, because neither SQLite nor a default PostgreSQL can ignore accents.
    """
    terms = TERM_PATTERN.findall(" ".join(search_text.replace(",", " ").casefold().split()))
    if not terms:
        return true()
    alternatives = [(_list_spellings(term), parse_date_fragments(term, today)) for term in terms]
    columns = (Study.patient_name, Study.patient_id, Study.accession, Study.category)
    matching_keys = []
    query = select(Study.key, Study.uid, Study.date, *columns).filter_by(expired=False)
    for key, uid, date, *values in session.execute(query):
        text = " ".join(_list_spellings(" ".join(value or "" for value in (date, *values))))
        if all(
            key in spellings
            or uid in spellings
            or any(spelling in text for spelling in spellings)
            or any(fragment in date for fragment in date_fragments)
            for spellings, date_fragments in alternatives
        ):
            matching_keys.append(key)
    # Literal values avoid the databases' limits on the number of parameters.
    return Study.key.in_(bindparam("matching_keys", matching_keys, expanding=True, literal_execute=True))


def parse_date_fragments(term: str, today: datetime.date) -> set[str]:
    """Return the parts of ISO dates that `term` may mean. Both orders of day and month are returned."""
    if term in DAYS_AGO_BY_WORD:
        return {(today - datetime.timedelta(DAYS_AGO_BY_WORD[term])).isoformat()}
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", term)
    text = " ".join(word[:3] if word.isalpha() else word for word in re.split(r"[-./ ]+", text) if word)
    candidates = [
        *((text, date_format, "%Y-%m-%d") for date_format in DATE_FORMATS),
        *((text, month_format, "%Y-%m-") for month_format in MONTH_FORMATS),
        *((f"{text} {LEAP_YEAR}", day_format, "-%m-%d") for day_format in ("%d %m %Y", "%m %d %Y")),
    ]
    fragments = set()
    for candidate, input_format, output_format in candidates:
        with contextlib.suppress(ValueError):
            fragments.add(datetime.date.strptime(candidate, input_format).strftime(output_format))
    return fragments


def _list_spellings(text: str) -> set[str]:
    """Return `text` without case and accents, with an umlaut written both as u and as ue."""
    folded_text = unicodedata.normalize("NFKC", text).casefold()
    return {_strip_accents(folded_text), _strip_accents(folded_text.translate(TRANSLITERATIONS))}


def _strip_accents(text: str) -> str:
    if text.isascii():
        return text
    return remove_diacritics(text.translate(LETTERS_WITHOUT_DECOMPOSITION))
