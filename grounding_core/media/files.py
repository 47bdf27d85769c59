"""Turns the operating system's complaints about a user's file into errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grounding_core.errors import InputError


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or str(error)).lower()}") from error
