"""Decodes DICOM text even if Specific Character Set is absent, misspelt or wrong.

pydicom's decoder trusts the declaration, and corrupts patient names in those cases.
"""

import contextlib
import re
import unicodedata

from pydicom.charset import CODES_TO_ENCODINGS, python_encoding

DEFAULT_CODEC = "cp1252"
"""A superset of the printable characters of Latin-1."""
ESCAPE_SEQUENCE_PATTERN = re.compile(b"(" + b"|".join(map(re.escape, CODES_TO_ENCODINGS)) + b")")
ASCII_ESCAPE_SEQUENCE = b"\x1b(B"
MIN_UTF8_EVIDENCE_BYTES = 6
"""A value with this many non-ASCII bytes is very unlikely to be valid UTF-8 by chance."""
ALLOWED_NONPRINTABLE_CHARACTERS = "\u3000\u200c"
"""The ideographic space of Japanese names and the zero-width non-joiner of Persian names."""


def _normalize_term(term: str) -> str:
    """Remove the punctuation and the "ISO 2022 IR" prefix of a defined term, which senders often misspell."""
    return re.sub(r"[^A-Z0-9]|2022|ISO|IR", "", term.upper())


CODEC_BY_TERM = {
    **{_normalize_term(term): codec for term, codec in python_encoding.items()},
    **{f"8859{part}": f"iso8859_{part}" for part in (2, 3, 4, 5, 6, 7, 8, 9, 15)},
    **{f"{prefix}{page}": f"cp{page}" for prefix in ("CP", "WINDOWS") for page in range(1250, 1259)},
    **dict.fromkeys(["", "6", "100"], DEFAULT_CODEC),
    **dict.fromkeys(["58", "GB2312", "GBK"], "gb18030"),
    **dict.fromkeys(["13", "87", "159", "SHIFTJIS"], "cp932"),
    **dict.fromkeys(["149", "EUCKR"], "cp949"),
    "203": "iso8859_15",
    "UTF8": "utf8",
}
"""The Python codec for each normalised term. Where senders use a superset of the declared set, it is the superset."""


def decode_text(value: bytes, character_set: str) -> str:
    """Decode `value` without ever raising. `character_set` is the backslash-separated Specific Character Set."""
    if value.isascii() and b"\x1b" not in value:
        return value.decode()
    codecs = [CODEC_BY_TERM.get(_normalize_term(term), DEFAULT_CODEC) for term in character_set.split("\\")]
    if ESCAPE_SEQUENCE_PATTERN.search(value):
        return _decode_iso2022(value, codecs[0])
    declared_codec = next((codec for codec in codecs if codec != DEFAULT_CODEC), DEFAULT_CODEC)
    if declared_codec == DEFAULT_CODEC or sum(byte > 127 for byte in value) >= MIN_UTF8_EVIDENCE_BYTES:
        candidate_codecs = ("utf8", declared_codec, DEFAULT_CODEC)
    else:
        candidate_codecs = (declared_codec, "utf8", DEFAULT_CODEC)
    for codec in candidate_codecs:
        with contextlib.suppress(UnicodeError):
            return value.decode(codec)
    return value.decode("latin_1")


def sanitize_text(text: str) -> str:
    """Replace line breaks and other non-printable characters with spaces, and strip the result."""
    if text.isprintable():
        return text.strip()
    return "".join(
        character if character.isprintable() or character in ALLOWED_NONPRINTABLE_CHARACTERS else " "
        for character in text
    ).strip()


def _decode_iso2022(value: bytes, initial_codec: str) -> str:
    """Decode each run of `value` with the character set that its escape sequence selects, declared or not."""
    first_run, *escapes_and_runs = ESCAPE_SEQUENCE_PATTERN.split(value)
    parts = [first_run.decode(initial_codec, "replace")]
    for escape, run in zip(escapes_and_runs[::2], escapes_and_runs[1::2], strict=True):
        codec = initial_codec if escape == ASCII_ESCAPE_SEQUENCE else CODES_TO_ENCODINGS[escape]
        encoded = escape + run if codec.startswith("iso2022") else run
        parts.append(encoded.decode(codec, "replace"))
    return "".join(parts)


def remove_diacritics(text: str) -> str:
    """Return `text` with "é" replaced by "e", and so on."""
    decomposed = unicodedata.normalize("NFKD", text.translate(str.maketrans("łŁøØđĐ", "lLoOdD")))
    return "".join(character for character in decomposed if not unicodedata.combining(character))
