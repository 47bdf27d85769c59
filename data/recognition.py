"""Tells which benchmark a label file belongs to, by the fields of its first entry."""

from pathlib import Path

from grounding_core.entries import read_entries
from grounding_core.errors import InputError

from .labels import Row
from .registry import BENCHMARKS, find_source
from .source import Source


def recognise(path: Path) -> Source | None:
    """None stands for a user's own JSONL."""
    _, first = next(read_entries(path), ("", None))
    fields = set(first) if isinstance(first, dict) else set()
    # A user's lines may keep the fields of the benchmark that they were converted from.
    if "query" in fields and fields & {"spans", "options"}:
        return None
    candidates = [
        (_fit(source.row, fields), source) for source in map(find_source, BENCHMARKS) if source and source.row
    ]
    (share, _), source = max(candidates, key=lambda candidate: candidate[0])
    # A near miss goes to the benchmark's reader, which names the field that is lacking.
    if share > 0.6:
        return source
    if path.suffix.lower() in (".csv", ".parquet") or (path.suffix.lower() == ".json" and "query" not in fields):
        found = ", ".join(sorted(map(str, fields))) or "none"
        raise InputError(f"{path}: neither JSONL nor a known benchmark's labels (the first entry's fields: {found})")
    return None


def _fit(row: type[Row], fields: set[str]) -> tuple[float, int]:
    required = {name for name, field in row.model_fields.items() if field.is_required()}
    return len(required & fields) / len(required), len(required)
