"""What `ask` does with the answers of either model."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from grounding_core.commands import print_json
from grounding_core.errors import InputError
from grounding_core.paths import exists, require_output
from grounding_core.questions import check_top_k
from grounding_core.settings import DTypeName
from grounding_core.showing.finding import Showable


@dataclass(frozen=True, kw_only=True)
class Asking:
    dtype: DTypeName | None = None
    """The type to compute in; by default bfloat16 on accelerators and float32 on a CPU."""
    top_k: int = 1
    """Give up to this many separate spans."""
    json: bool = False
    """Print one JSON list."""
    report: Path | None = None
    """Write one self-contained .html page, with the video, the scores and the answers."""
    clip: Path | None = None
    """Cut the answer to the one question out of the video, into this new .mp4 file."""

    def check_outputs(self, tasks: Sequence[str], video: str | Path | None, *, needs_questions: bool = True) -> None:
        """Before the long work. With no `tasks`, the questions will be typed."""
        check_top_k(self.top_k)
        if not tasks and needs_questions and (self.json or not sys.stdin.isatty()):
            raise InputError("there are no questions: give some after the file")
        for path, suffix in ((self.report, ".html"), (self.clip, ".mp4")):
            if path:
                require_output(path, suffix)
        if self.clip and list(tasks) != ["grounding"]:
            raise InputError("--clip needs exactly one question, without options")
        if self.clip and not (video and exists(video)):
            raise InputError(f"--clip needs the video{f', but {video} is gone' if video else ''}")
        if self.clip and exists(self.clip):
            raise InputError(f"{self.clip}: exists; choose a new name for the clip")

    def show(
        self, results: Sequence[Showable], answer: Callable[[str], Showable], title: str, video: str | Path | None
    ) -> None:
        """Prints the results, or without any, `answer`s each line that is typed. Then writes the files."""
        if self.json:
            print_json([result.to_json() for result in results])
        elif results:
            print(*results, sep="\n")
        elif sys.stdin.isatty():
            results = list(_conversation(answer))
        findings = [result.finding() for result in results]
        if self.report:
            from grounding_core.showing.pages import write_answers

            write_answers(self.report, title, findings, video if video and exists(video) else None)
        if self.clip and video:
            from grounding_core.media.writing import write_clip

            write_clip(video, findings[0].spans[0], self.clip)


def _conversation(answer: Callable[[str], Showable]) -> Iterator[Showable]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (It gives `input` line editing and a history.)
    print("Type a question, or an empty line to stop.", file=sys.stderr)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while line := input("? ").strip():
            try:
                result = answer(line)
            except InputError as error:
                print(error, file=sys.stderr)
            else:
                print(str(result).partition("\n")[2])
                yield result
