"""Where things that can be made again are kept."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from grounding_core.paths import ask_each, resolved, size_and_stamp


def cache_folder(name: str) -> Path:
    """A folder under `$JEVJAX_CACHE`, or else under the user's cache folder."""
    import platformdirs

    folder = Path(os.environ.get("JEVJAX_CACHE") or platformdirs.user_cache_dir("jevjax")).absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def files_fingerprint(paths: Iterable[Path]) -> str:
    """Changes when one of the files is moved or rewritten, without reading them."""
    digest = hashlib.sha256()
    for path, status in ask_each(size_and_stamp, paths).items():
        digest.update(repr((str(resolved(path)), *status)).encode())
    return digest.hexdigest()[:16]
