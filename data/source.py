"""What a dataset's file declares, and how its label files are found and read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from grounding_core.cache import cache_folder
from grounding_core.errors import InputError
from grounding_core.paths import absolute, is_remote, joined
from grounding_core.protocol import Protocol
from grounding_core.records import Record

from .labels import Row
from .layout import with_media_paths


@dataclass(frozen=True, kw_only=True)
class Source:
    """A named dataset. Its files lie in `<data_dir>/<folder>`, to which all the names here are relative."""

    folder: str
    splits: Mapping[str, tuple[str, ...]]
    """Each split's label file, followed by any other files that reading it needs."""
    preferred_subfolder: str | None = None
    """Where a richer copy of the label files lies, if the user has one."""
    read_labels: Callable[[Path], list[Record]]
    """Reads one label file. The media of a record that names none is looked up by its key: see `layout`."""
    row: type[Row] | None = None
    """The fields of the label file's entries, by which the file is recognised when it is given for scoring."""
    fetch: Callable[[Path, Sequence[str]], None] | None = None
    """Downloads or generates missing label files, given the folder (which may not exist yet) and their names."""
    generated: bool = False
    """Its files are made here, so they go in the cache whatever `data_dir` is."""
    protocol: Protocol = field(default_factory=Protocol)
    instructions: str = ""
    """Where to get what cannot be fetched."""
    homepage: str = ""
    citation: str = ""
    licence: str = ""

    def read(self, data_dir: Path | None, wanted: Sequence[str] | None) -> dict[str, list[Record]]:
        """The labels of the wanted splits, or of all. Needs no media."""
        folder = self._folder_in(data_dir)
        if self.preferred_subfolder and (folder / self.preferred_subfolder).is_dir():
            folder /= self.preferred_subfolder
        files = {split: self.splits[split] for split in choose_splits(self.folder, self.splits, wanted)}
        self._provide(folder, [name for names in files.values() for name in names])
        return {split: self.read_labels(joined(folder, names[0])) for split, names in files.items()}

    def read_with_media(self, data_dir: Path | None, wanted: Sequence[str] | None) -> dict[str, list[Record]]:
        return with_media_paths(self.read(data_dir, wanted), self._folder_in(data_dir))

    def _folder_in(self, data_dir: Path | None) -> Path:
        return absolute(data_dir if data_dir and not self.generated else cache_folder("downloads")) / self.folder

    def _provide(self, folder: Path, names: Sequence[str]) -> None:
        with FileLock(cache_folder("locks") / self.folder):
            missing = [name for name in dict.fromkeys(names) if not joined(folder, name).exists()]
            if not missing:
                return
            complaint = f"{folder} lacks {', '.join(missing)}"
            if self.fetch is None or is_remote(folder):
                raise InputError(f"{complaint}. {self.instructions}")
            try:
                self.fetch(folder, missing)
            except OSError as error:
                raise InputError(f"{complaint}, and fetching failed ({error}). {self.instructions}") from error


def choose_splits(name: str, available: Collection[str], wanted: Sequence[str] | None) -> list[str]:
    chosen = [split for split in available if wanted is None or split in wanted]
    if not chosen:
        raise InputError(f"{name}: has no split {' or '.join(wanted or ())}, only {', '.join(available)}")
    return chosen
