"""A model's `config.json` as a frozen dataclass."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from tokenizers import Tokenizer

from grounding_core.errors import InputError

Config = TypeVar("Config")


def parse_config(kind: type[Config], values: Mapping[str, Any], source: Path) -> Config:
    """Takes the fields that `kind` names. A `Literal` field refuses the variants that are not implemented."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3])
        raise InputError(f"{source}: not a supported model: {faults}") from error


def read_tokenizer(path: Path) -> Tokenizer:
    """A `tokenizer.json` that cuts nothing, and reads special tokens in users' text as plain text."""
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{path}: not a readable tokenizer: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer
