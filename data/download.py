"""Fetches label files from the repositories that publish them."""

import http.client
import io
import logging
import urllib.request
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grounding_core.folders import drafting

logger = logging.getLogger(__name__)

ARCHIVE_URL = "https://github.com/{repository}/archive/HEAD.zip"
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class GitHub:
    """Takes files from a repository's archive by the end of their path, so they are found wherever they move."""

    repository: str
    parent: str = ""
    """The files' own folder, with its slash, where their names alone are ambiguous."""

    def __call__(self, folder: Path, names: Sequence[str]) -> None:
        url = ARCHIVE_URL.format(repository=self.repository)
        logger.info("Downloading %s from %s", ", ".join(names), url)
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                archive = zipfile.ZipFile(io.BytesIO(response.read()))
            contents = {name: archive.read(self._member(archive, name)) for name in names}
        except (OSError, http.client.HTTPException, zipfile.BadZipFile) as error:
            raise OSError(f"{url}: {error}") from error
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with drafting(folder / name) as draft:
                draft.write_bytes(content)

    def _member(self, archive: zipfile.ZipFile, name: str) -> str:
        matches = [member for member in archive.namelist() if member.endswith(f"/{self.parent}{name}")]
        if len(matches) != 1:
            raise OSError(f"it has {len(matches)} files called {self.parent}{name}")
        return matches[0]
