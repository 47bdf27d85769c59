"""Finding a model's files, on disk, in a bucket or on the Hugging Face hub. Its Python files are never run."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from grounding_core.cache import cache_folder, files_fingerprint
from grounding_core.errors import InputError
from grounding_core.folders import read_json
from grounding_core.paths import copy_file, files_under, is_remote, locate

_log = logging.getLogger(__name__)

_DESCRIPTIONS = ["*.json", "*.jinja", "*.model", "*.txt"]
_CONFIGS = [
    place + name for place in ("", "model/") for name in ("config.json", "processor_config.json", "sampling.json")
]
_ORIGIN = ".origin"


def model_folder(name: str | Path, *, config_only: bool = False) -> Path:
    """A folder on disk: `name` itself, or else a download of the bucket's folder or hub repository of that name."""
    if is_remote(name):
        return _mirror(locate(name), config_only)
    if Path(name).is_dir():
        return Path(name)
    # A mistyped path must not fetch a stranger's model.
    if isinstance(name, Path) or name.count("/") != 1 or Path(name).parent.exists():
        raise InputError(f"{name}: no such model folder (a hub name has the form OWNER/MODEL)")

    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class LateBar(tqdm):
        """Shows nothing when all is cached. `delay` alone would not do, as the hub redraws its bars at the end."""

        def __init__(self, *args: Any, **settings: Any) -> None:
            super().__init__(*args, **settings | {"delay": 1, "leave": False, "disable": None})

        def display(self, *args: Any, **settings: Any) -> bool:
            return self.format_dict["elapsed"] >= self.delay and super().display(*args, **settings)

    def fetch(patterns: list[str], **options: Any) -> Any:
        return snapshot_download(name, allow_patterns=patterns, tqdm_class=LateBar, **options)

    def with_weights(*weights: str, ignoring: str = "*/*") -> Path:
        with suppress(OSError):  # Offline, the cache may still have it all.
            files = fetch(list(weights), ignore_patterns=[ignoring], dry_run=True)
            if size := sum(file.file_size for file in files if file.will_download):
                _log.info("Downloading %s: %s, once.", name, tqdm.format_sizeof(size, "B"))
        return Path(fetch([*_DESCRIPTIONS, *weights], ignore_patterns=[ignoring]))

    try:
        folder = Path(fetch(_CONFIGS))
        if config_only:
            return folder
        if (folder / "config.json").exists() and "kind" in read_json(folder / "config.json"):
            # One of ours: a run, or a converted encoder.
            return with_weights("checkpoints/*", "params/*", ignoring="checkpoints/*/optimizer/*")
        folder = with_weights("*.safetensors")
        return folder if any(folder.glob("*.safetensors")) else with_weights("pytorch_model.bin")
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{name}: not a folder, and the hub did not give it: {cause}") from error


def _mirror(remote: Path, config_only: bool) -> Path:
    """A run's checkpoints stay in the bucket, from which each host reads only its shards."""
    names = [locate(name).relative_to(remote) for name in sorted(files_under(remote)) if not name.endswith("/")]
    names = [name for name in names if name.parts and name.parts[0] not in ("checkpoints", "tensorboard")]
    if not (names := [name for name in names if not config_only or any(map(name.match, _DESCRIPTIONS))]):
        raise InputError(f"{remote}: no such model folder")
    folder = cache_folder("models") / files_fingerprint(remote / name for name in names)
    with FileLock(cache_folder("locks") / folder.name):
        if not (folder / _ORIGIN).exists():
            _log.info("Copying %s to this host, once.", remote)
            for name in names:
                copy_file(remote / name, folder / name)
            (folder / _ORIGIN).write_bytes(str(remote).encode())
    return folder


def origin(folder: Path) -> Path:
    """The bucket's folder that `model_folder` copied to this one, or else this one."""
    folder = locate(folder)
    return locate((folder / _ORIGIN).read_bytes().decode()) if (folder / _ORIGIN).exists() else folder
