"""Finding a model's files, on disk or on the Hugging Face hub. Its Python files are never fetched or run."""

import json
from pathlib import Path
from typing import Any

from grounding_core.errors import InputError

_DESCRIPTIONS = ["*.json", "*.jinja", "*.model", "*.txt"]


def model_folder(name: str | Path) -> Path:
    """The folder `name`, or else the downloaded hub repository of that name."""
    if Path(name).is_dir():
        return Path(name)
    # A mistyped path must not fetch a stranger's model.
    if isinstance(name, Path) or name.count("/") != 1 or Path(name).parent.exists():
        raise InputError(f"{name}: no such model folder (a hub name has the form OWNER/MODEL)")

    from huggingface_hub import snapshot_download

    def fetch(weights: str) -> Path:
        return Path(snapshot_download(name, allow_patterns=[*_DESCRIPTIONS, weights], ignore_patterns=["*/*"]))

    try:
        folder = fetch("*.safetensors")
        return folder if any(folder.glob("*.safetensors")) else fetch("pytorch_model.bin")
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{name}: not a folder, and the hub did not give it: {cause}") from error


def read_json(path: Path) -> dict[str, Any]:
    """One of the JSON objects that describe a model or a run."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a JSON object")
    return content
