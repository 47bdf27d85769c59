"""The folders that commands write: each says in `config.json` what it is, and none is written over."""

import json
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from grounding_core.errors import InputError
from grounding_core.paths import is_remote, locate, staged

FORMAT_VERSION = 1
SAVED = "checkpoints/*[0-9]/_CHECKPOINT_METADATA"
"""Matches in a run folder once it holds work to resume."""
_LOCK = ".lock"


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a draft that takes the place of `path` once complete, so that an interruption leaves the earlier file."""
    if is_remote(path):
        # A bucket's file appears only once it is whole.
        with staged(locate(path).parent) as scratch:
            yield scratch / path.name
        return
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, pieces: Iterable[str]) -> None:
    with drafting(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


def read_json(path: Path) -> dict[str, Any]:
    """One of the JSON objects that describe a model or a run."""
    try:
        content = json.loads(locate(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a JSON object")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, [json.dumps(content, indent=2, ensure_ascii=False, default=str), "\n"])


def write_config(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_json(folder / "config.json", {"format_version": FORMAT_VERSION, "kind": kind, **content})


def folder_kind(folder: Path) -> str | None:
    """What the folder says it is, or `None` if this project did not write it."""
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    if config.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{folder}: has format {config['format_version']}, which needs a newer jevjax")
    return config.get("kind")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a draft that becomes `folder` once it is complete. If another process gets there first, theirs stays."""
    if is_remote(folder):
        require_empty(folder)
        with staged(folder) as draft:
            yield draft
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        draft = Path(scratch).absolute() / "draft"
        draft.mkdir()
        yield draft
        if not folder.exists() or not any(folder.iterdir()):
            draft.replace(folder)


def require_empty(folder: str | Path) -> None:
    if locate(folder).is_file() or any(locate(folder).glob("*")):
        raise InputError(f"{locate(folder)}: is not empty; choose a new folder for the output")


def require_kind(folder: Path, kind: str) -> None:
    """Refuses a place that holds anything but a folder of this kind."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file; choose a folder for the output")
    if any(not path.name.startswith(".") for path in folder.glob("*")) and folder_kind(folder) != kind:
        raise InputError(f"{folder}: holds something that is no {kind}; choose another folder for the output")


@contextmanager
def claim(
    folder: Path,
    kind: str,
    config: Mapping[str, Any],
    *,
    work: str,
    free: Collection[str] = (),
    defaults: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """Holds `folder` for one process. Once files match the glob `work`, only the `free` settings may change.

    `defaults` stand in for the settings that the folder does not record.
    """
    require_kind(folder, kind)
    with _lock(folder):
        if any(folder.glob(work)):
            before = dict(_flatten(defaults or {})) | dict(_flatten(read_json(folder / "config.json")))
            changes = [
                f"{name} was {before[name]} and is now {value}"
                for name, value in _flatten(json.loads(json.dumps(config, default=str)))
                if before.get(name, value) != value and not {name, name.split(".")[0]} & set(free)
            ]
            if changes:
                raise InputError(f"{folder}: cannot be resumed, as {', '.join(changes)}; choose another --out")
        write_config(folder, kind, config)
        yield


def _lock(folder: Path) -> AbstractContextManager[Any]:
    """A bucket has no locks."""
    if is_remote(folder):
        return nullcontext()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{folder}: another process is writing to it") from error


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        yield from _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
