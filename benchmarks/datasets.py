"""Times the building of JSONL files of growing size: python -m benchmarks.datasets [LINES ...]"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.memory import peak_bytes
from grounding_core.datasets import DataSettings, load_dataset

QUESTIONS_PER_VIDEO = 10
SUBTITLES = "".join(f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\nstep number {n}\n\n" for n in range(10))


def write_labels(folder: Path, lines: int) -> Path:
    """All videos share one subtitle file, which is still read and stored for each."""
    (folder / "lesson.srt").write_text(SUBTITLES)
    path = folder / f"{lines}.jsonl"
    with path.open("w") as file:
        for number in range(lines):
            video = {"video_key": f"video{number // QUESTIONS_PER_VIDEO}", "subtitles_path": "lesson.srt"}
            print(json.dumps({**video, "query": f"How is step {number} done?", "spans": [[1.5, 7.25]]}), file=file)
    return path


def seconds_to_load(path: Path) -> float:
    start = time.perf_counter()
    load_dataset(DataSettings(data=str(path)), "subtitles", hold_out=True)
    return time.perf_counter() - start


def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JEVJAX_CACHE"] = folder
        seconds_to_load(write_labels(Path(folder), 1))  # Pays for the imports.
        for lines in sizes:
            path = write_labels(Path(folder), lines)
            built, cached = seconds_to_load(path), seconds_to_load(path)
            peak = peak_bytes() / 1e6
            print(f"{lines:>9,} lines: built in {built:.1f} s, from the cache in {cached:.1f} s, peak {peak:,.0f} MB")


if __name__ == "__main__":
    main([int(lines) for lines in sys.argv[1:]] or [100_000, 1_000_000])
