"""Puts pydantic's findings in plain words."""

import reprlib
from collections.abc import Iterator

from pydantic import ValidationError


def field_faults(error: ValidationError) -> Iterator[str]:
    """A cause for each refused value, with the name of its field."""
    for fault in error.errors():
        name = fault["loc"][0]
        if fault["type"] == "missing":
            yield f"{name} is missing"
        elif fault["type"] == "value_error":
            yield f"{name}: {fault['ctx']['error']}"
        else:
            yield f"{name}: {reprlib.repr(fault['input'])} {fault['msg'].removeprefix('Input ')}"
