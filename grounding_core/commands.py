"""What the commands of both models share. Heavy imports wait until a command runs, so that `--help` is quick."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import tyro

from grounding_core.cache import cache_folder
from grounding_core.errors import InputError
from grounding_core.paths import locate
from grounding_core.settings import Recipe
from grounding_core.showing.terminal import results_table

_STYLE = (tyro.conf.FlagCreatePairsOff,)
_LESS_MEMORY = "Try a shorter context or window. In training, try --lora.rank 16, and see with --plan what fits."


class Command(Protocol):
    """A dataclass whose fields are the flags."""

    def run(self) -> None: ...


@dataclass(frozen=True)
class Score:
    """Score a file of predictions, with no model and no videos."""

    predictions: tyro.conf.Positional[Path]
    """Ours, or a submission in QVHighlights' or NExT-QA's format."""
    labels: tyro.conf.Positional[str]
    """A JSONL, a benchmark's label file, or a dataset's name."""
    split: str | None = None
    """The split to score, where the predictions or the labels have several."""
    data_dir: Path | None = None
    """The folder that holds a named dataset's folder."""
    json: bool = False
    """Print all the metrics as one JSON object."""

    def run(self) -> None:
        from grounding_core.scoring import score_files

        metrics = score_files(self.predictions, self.labels, split=self.split, data_dir=self.data_dir)
        if self.json:
            print_json(metrics)
        else:
            print(results_table({self.predictions.name: {self.split or "": metrics}}))


@contextmanager
def user_facing(program: str, recipes: Iterable[Recipe] = ()) -> Iterator[None]:
    """Progress goes to standard error, compiled code is kept for next time, and a mistake ends in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An ASCII terminal must not lose an answer over one accent.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = _BarFriendlyHandler()
    for package in {"grounding_core", "grounding_data", *(x.__module__.partition(".")[0] for x in recipes)}:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
    # Orbax warns of routine things and logs a traceback for errors that it then raises; transformers misses torch.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    sys.unraisablehook = _report_unraisable
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        # A log file keeps every drawing of a progress bar.
        os.environ.setdefault("TQDM_MININTERVAL", "10")
    try:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("compiled")))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        yield
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, OSError) as error:
        sys.exit(f"{program}: {error}")
    except (RuntimeError, ValueError) as error:  # JAX raises either.
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        sys.exit(f"{program}: {str(error).splitlines()[0]} {_LESS_MEMORY}")
    except KeyboardInterrupt:
        sys.exit(130)


def _report_unraisable(report: Any) -> None:
    """After a failed save, which is reported in one line, its other writes find Orbax's event loop closed."""
    if str(report.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(report)


class _BarFriendlyHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


def dispatch(
    program: str, commands: Mapping[str, type[Command]], recipes: Mapping[str, Recipe], arguments: Sequence[str] | None
) -> None:
    """Runs `program COMMAND …`, where `train` is one more command."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with user_facing(program, recipes.values()):
        if name == "train":
            train_command(f"{program} train", recipes, rest)
        elif name in commands:
            _parse(commands[name], prog=f"{program} {name}", args=rest, config=_STYLE).run()
        else:
            summaries = {name: (command.__doc__ or "").partition("\n")[0] for name, command in commands.items()}
            _offer(f"{program} COMMAND", name, summaries | {"train": "Train a recipe."})


def train_command(program: str, recipes: Mapping[str, Recipe], arguments: Sequence[str]) -> None:
    """Runs `program RECIPE [--setting VALUE]`."""
    name, *rest = arguments or ["--help"]
    if name in recipes:
        default = recipes[name]
        recipe = _parse(
            type(default), default=default, prog=f"{program} {name}", description=default.summary, args=rest
        )
        if recipe.plan:
            # A plan is for accelerators, whatever this machine has.
            recipe = replace(recipe, dtype=recipe.dtype or "bfloat16")
        if metrics := recipe.train():
            print(results_table({str(locate(recipe.out)): metrics}))
    else:
        _offer(f"{program} RECIPE", name, {name: recipe.summary for name, recipe in recipes.items()})


def _parse(kind: Any, **options: Any) -> Any:
    """`tyro.cli`, but a setting that its own dataclass refuses ends in one line, like every other mistake."""
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            return tyro.cli(kind, **options)
    except SystemExit as stop:
        cause: BaseException | None = stop
        while cause := cause and cause.__context__:
            if isinstance(cause, InputError):
                raise cause from None
        sys.stderr.write(complaint.getvalue())
        raise


def _offer(usage: str, given: str, choices: Mapping[str, str]) -> None:
    if given not in ("-h", "--help"):
        raise InputError(f"{given} is not one of {', '.join(choices)}")
    width = max(map(len, choices))
    print(f"usage: {usage} [--help] …\n", *(f"  {name:{width}}  {text}" for name, text in choices.items()), sep="\n")


def print_json(content: Any) -> None:
    print(json.dumps(content, allow_nan=False))
