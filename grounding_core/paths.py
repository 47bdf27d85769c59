"""Places that are on disk or in a `gs://` bucket."""

import hashlib
import importlib.util
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from grounding_core.errors import InputError

T = TypeVar("T")
# `pathlib.Path` drops one of the two slashes, so a place that has been through it is recognised too.
_BUCKET = re.compile(r"gs:/+")


def is_remote(place: str | Path) -> bool:
    return bool(_BUCKET.match(str(place)))


def locate(place: str | Path) -> Path:
    """A path to read, write, list and glob."""
    if not is_remote(place):
        return Path(place)
    if importlib.util.find_spec("gcsfs") is None:
        raise InputError(f"{place}: gs:// paths need gcsfs: pip install gcsfs")
    from etils import epath

    return cast(Path, epath.Path(_BUCKET.sub("gs://", str(place), count=1)))


def _in_bucket(place: str | Path) -> tuple[Any, str]:
    import fsspec

    return fsspec.url_to_fs(str(locate(place)))


def absolute(place: str | Path) -> Path:
    return locate(place) if is_remote(place) else Path(place).expanduser().absolute()


def resolved(place: str | Path) -> Path:
    return locate(place) if is_remote(place) else Path(place).resolve()


def joined(folder: Path, name: str) -> Path:
    """`name`, which may be absolute, as seen from `folder`. Follows `..` but no links."""
    return locate(os.path.normpath(name if is_remote(name) else posixpath.join(folder, name)))


def exists(place: str | Path) -> bool:
    """False too for a name that the file system refuses."""
    return locate(place).exists() if is_remote(place) else os.access(place, os.F_OK)


def size_and_stamp(place: str | Path) -> tuple[int, int]:
    """The stamp changes when the file is rewritten."""
    if is_remote(place):
        bucket, key = _in_bucket(place)
        info = bucket.info(key)
        return info["size"], int(info["generation"])
    status = Path(place).stat()
    return status.st_size, status.st_mtime_ns


def files_under(folder: Path) -> list[str]:
    """At any depth; none if there is no such folder."""
    if is_remote(folder):
        bucket, key = _in_bucket(folder)
        return [f"gs://{name}" for name in bucket.find(key)]
    walk = os.walk(folder, followlinks=True)
    return [f"{Path(parent).as_posix()}/{name}" for parent, _, names in walk for name in names]


def ask_each(question: Callable[[Path], T], paths: Iterable[Path]) -> dict[Path, T]:
    """Of a bucket's files many at once, as each answer is a round trip."""
    paths = list(dict.fromkeys(paths))
    with ThreadPoolExecutor(32) as pool:
        answers = pool.map(question, paths) if any(map(is_remote, paths)) else map(question, paths)
        return dict(zip(paths, answers, strict=True))


def file_digest(place: str | Path) -> str:
    digest = hashlib.sha256()
    with locate(place).open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def copy_file(source: str | Path, target: str | Path) -> None:
    locate(target).parent.mkdir(parents=True, exist_ok=True)
    with locate(source).open("rb") as reader, locate(target).open("wb") as writer:
        shutil.copyfileobj(reader, writer, 2**24)


def copy_folder(source: Path, target: Path) -> None:
    for name in files_under(source):
        copy_file(name, target / locate(name).relative_to(source))


@contextmanager
def local_file(place: str | Path) -> Iterator[Path]:
    """For libraries that read only from disk."""
    if not is_remote(place):
        yield Path(place)
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy_file(place, Path(scratch, "copy"))
        yield Path(scratch, "copy")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """For libraries that write only to disk: the folder itself, or one that is uploaded to it once complete."""
    if not is_remote(folder):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        copy_folder(Path(scratch), locate(folder))


def require_output(path: str | Path, suffix: str) -> None:
    """The suffix keeps a slip of the hand from writing over an input."""
    if Path(path).suffix.lower() != suffix:
        raise InputError(f"{path}: this file's name must end in {suffix}")
    if not is_remote(path) and not Path(path).parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")
