"""Reads the tables in which benchmarks publish labels and predictions."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grounding_core.errors import InputError
from grounding_core.jsonl import read_json_lines
from grounding_core.media.text import read_text
from grounding_core.paths import local_file

Entries = Iterator[tuple[str, Any]]


def read_entries(path: Path) -> Entries:
    """Each entry, after its place for messages. The suffix tells the format, which is JSONL unless it is one of these:

    `.json`: a list's items, or an object's values, each with its `key` added. `.csv` and `.parquet`: the rows.
    `.txt`: `{"line": text}`.
    """
    readers = {".json": _json, ".csv": _csv, ".parquet": _parquet, ".txt": _lines}
    return readers.get(path.suffix.lower(), _json_lines)(path)


def _json_lines(path: Path) -> Entries:
    return ((f"{path}:{number}", value) for number, value in read_json_lines(path))


def _json(path: Path) -> Entries:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # JSONL is often saved as .json.
            yield from _json_lines(path)
            return
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    if isinstance(content, list):
        yield from ((f"{path}: entry {number}", value) for number, value in enumerate(content, 1))
    elif isinstance(content, dict) and all(isinstance(value, dict) for value in content.values()):
        yield from ((f"{path}: entry {key}", {**value, "key": key}) for key, value in content.items())
    else:
        raise InputError(f"{path}: neither a list of entries nor an object of them")


def _csv(path: Path) -> Entries:
    text = read_text(path)
    # Spreadsheets save with the separator of their user's country.
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    try:
        header = [name.lower() for name in next(rows, [])]
        for row in rows:
            if len(row) != len(header):
                raise csv.Error(f"has {len(row)} cells, but the header has {len(header)}")
            yield f"{path}:{reader.line_num}", dict(zip(header, row, strict=True))
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}") from error


def _parquet(path: Path) -> Entries:
    import pyarrow.parquet

    try:
        with local_file(path) as file:
            rows = pyarrow.parquet.read_table(file).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as a Parquet file") from error
    return ((f"{path}: row {number}", row) for number, row in enumerate(rows, 1))


def _lines(path: Path) -> Entries:
    lines = read_text(path).split("\n")
    return ((f"{path}:{number}", {"line": line.strip()}) for number, line in enumerate(lines, 1) if line.strip())
