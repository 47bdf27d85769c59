"""One line of a user's JSONL: its fields, and the ways in which people write them."""

import math
import re
import reprlib
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, model_validator

from grounding_core.media.times import Time
from grounding_core.records import TaskName

_SPLIT_NAMES = {"val": "validation", "valid": "validation", "dev": "validation"}


def _number_as_text(value: Any) -> Any:
    """A table with a gap in a column of ids writes 7 as 7.0."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be the number of an option, not true or false")
    return value


def _list_of_spans(value: Any) -> Any:
    if isinstance(value, list):
        spans = value if not value or isinstance(value[0], list) else [value]
        if all(isinstance(span, list) and len(span) == 2 for span in spans):
            return spans
    raise ValueError(f"must be [start, end] or a list of such pairs, not {reprlib.repr(value)}")


def _file_name(name: str) -> str:
    if re.search(r"[\0\b\t\n\f\r]", name):
        raise ValueError(f"{name!r} has a control character; write / between folders")
    return name.replace("\\", "/")


def _is_gap(value: Any) -> bool:
    """Tables write an empty cell as null, NaN or ""."""
    return value is None or (type(value) is float and math.isnan(value)) or (type(value) is str and not value.strip())


Text = Annotated[str, BeforeValidator(_number_as_text)]
Name = Annotated[Text, AfterValidator(str.strip)]
FileName = Annotated[Name, AfterValidator(_file_name)]
Split = Annotated[Name, AfterValidator(lambda name: _SPLIT_NAMES.get(name.lower(), name.lower()))]


class QuestionLine(BaseModel):
    """Fields that are not named here are ignored."""

    id: Name | None = None
    query: Text = ""
    task: Annotated[TaskName, BeforeValidator(_lower_case)] | None = None
    spans: Annotated[tuple[tuple[Time, Time], ...], BeforeValidator(_list_of_spans)] = ()
    options: list[Text] = []
    answer_index: Annotated[int, BeforeValidator(_not_boolean)] | None = None
    split: Split | None = None
    video_key: Name | None = None
    video_path: FileName | None = None
    subtitles_path: FileName | None = None
    features_path: FileName | None = None
    duration: Time | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_gaps(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if not _is_gap(value)}
