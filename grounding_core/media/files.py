"""Turns the operating system's complaints about a user's file into errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grounding_core.errors import InputError
from grounding_core.paths import is_remote, locate


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A bucket's errors carry no words of the operating system's.
        cause = "no such file or directory" if isinstance(error, FileNotFoundError) else error.strerror or str(error)
        raise InputError(f"{locate(path) if is_remote(path) else path}: {cause.lower()}") from error
