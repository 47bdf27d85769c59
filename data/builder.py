"""The TFDS builder that all datasets share: one split's records as ArrayRecord files, an example a video."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import pydantic
import tensorflow_datasets as tfds
from filelock import FileLock

from grounding_core.cache import cache_folder
from grounding_core.errors import InputError
from grounding_core.records import PATH_FIELDS, Record

from .source import Source

# JSON keeps float64 exact and nests freely. TFDS's own features round to float32, and need TensorFlow to nest.
_RECORD = pydantic.TypeAdapter(Record)
_SPLIT = "records"

tfds.disable_progress_bar()
# TFDS warns about what is normal here, such as a config made at run time. Other libraries share this logger.
logging.getLogger("absl").addFilter(lambda log: log.levelno >= logging.ERROR or tfds.__name__ not in log.pathname)


def records_digest(records: Iterable[Record], *, paths: bool) -> str:
    exclude = None if paths else set(PATH_FIELDS)
    digest = hashlib.sha256()
    for record in records:
        try:
            digest.update(_RECORD.dump_json(record, exclude=exclude))
        except ValueError as error:
            # Text that was cut inside an emoji keeps half of it, which no tokenizer takes either.
            raise InputError(f"{record.key}: a question, cue or path is not valid Unicode ({error})") from error
    return digest.hexdigest()


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look for a description of every new dataset on Google Cloud Storage."""


class RecordBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """TFDS reuses whatever it has prepared, so `identity` must change with everything that the records come from."""

    VERSION = tfds.core.Version("2.0.0")
    """Raise it when a media reader's results or the metadata's fields change."""

    def __init__(self, name: str, identity: str, source: Source | None) -> None:
        self.name = re.sub(r"\W", "_", name)
        self._source = source
        self._records: Sequence[Record] = ()
        config = tfds.core.BuilderConfig(name=identity)
        super().__init__(data_dir=cache_folder("datasets"), config=config, file_format="array_record")

    def write(self, records: Sequence[Record], metadata: Mapping[str, Any]) -> None:
        """Does nothing if another process was first."""
        self._records = records
        self.info.metadata.update(metadata)
        with FileLock(cache_folder("locks") / self.builder_config.name):
            self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        self._records = ()

    def read(self) -> tuple[Sequence[Record], Mapping[str, Any]]:
        """The records, and the metadata that they were written with."""
        stored = tfds.builder_from_directory(self.data_dir)
        return _StoredRecords(stored.as_data_source(_SPLIT)), stored.info.metadata

    def _info(self) -> tfds.core.DatasetInfo:
        source = self._source
        credit = {"homepage": source.homepage, "citation": source.citation, "license": source.licence} if source else {}
        return _LocalInfo(
            builder=self,
            description="Videos with their questions: each example is a grounding_core.records.Record as JSON.",
            features=tfds.features.FeaturesDict({"record": tfds.features.Text()}),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
            **credit,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        return {_SPLIT: self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, bytes]]]:
        for index, record in enumerate(self._records):
            yield index, {"record": _RECORD.dump_json(record)}

    def _log_download_bytes(self) -> None:
        """TFDS prints this to standard output, which is for results."""

    _log_download_done = _log_download_bytes


class _StoredRecords(Sequence[Record]):
    def __init__(self, examples: Sequence[Mapping[str, bytes]]) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        positions = range(len(self))
        if isinstance(index, slice):
            return [self[position] for position in positions[index]]
        return _RECORD.validate_json(self._examples[positions[index]]["record"])
