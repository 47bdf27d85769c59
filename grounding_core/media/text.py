"""The one place where a file's bytes become text."""

import math
from pathlib import Path

import charset_normalizer

from grounding_core.errors import InputError
from grounding_core.media.files import reading
from grounding_core.paths import locate, size_and_stamp

# Given every code page to choose from, the library takes a short Western file for Czech or Urdu.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MAX_CHAOS = 0.6
"""The library's own limit of 0.2 is for prose, and rejects some JSON and timing lines with symbols in them."""


def read_text(path: Path | str, max_megabytes: int = 2000) -> str:
    """The file's text, without a byte-order mark and with every line ending as a line feed."""
    with reading(path):
        if size_and_stamp(path)[0] > max_megabytes * 10**6:
            raise InputError(f"{path}: larger than the limit of {max_megabytes:,} MB")
        matches = charset_normalizer.from_bytes(locate(path).read_bytes(), cp_isolation=ENCODINGS, threshold=math.inf)
    # Its ranking can put valid UTF-8 with a "✓" in it behind Windows-1252, which would garble it unnoticed.
    utf8 = [match for match in matches if match.encoding == "utf_8" and b"\0" not in match.raw]
    if not (readable := utf8 or [match for match in matches if match.bom or match.chaos < _MAX_CHAOS]):
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; if it is text, save it as UTF-8")
    return str(readable[0]).replace("\r\n", "\n").replace("\r", "\n")
