import json
import logging
import shutil
from types import SimpleNamespace

import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JEVJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_compilation():
    """Tiny models take far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def loggers_restored():
    """The commands take over the packages' loggers, which would hide later tests' records from `caplog`."""
    yield
    for package in ("grounding_core", "grounding_data", "jevjax", "vptsl_jax"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture
def command(main, capsys):
    """Runs the package's `main`, and returns what it prints: parsed, with `--json`."""

    def run(*arguments):
        capsys.readouterr()
        main(list(map(str, arguments)))
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


@pytest.fixture
def on_the_hub(monkeypatch, tmp_path):
    """Serves a folder under a hub name, through a fake that follows the client's own rules for patterns."""
    from huggingface_hub.utils import filter_repo_objects

    def publish(folder):
        def download(name, allow_patterns, ignore_patterns=None, dry_run=False, **_):
            files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
            files = list(filter_repo_objects(files, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns))
            if dry_run:
                return [SimpleNamespace(file_size=(folder / file).stat().st_size, will_download=True) for file in files]
            for file in files:
                (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / file, tmp_path / name / file)
            return str(tmp_path / name)

        monkeypatch.setattr("huggingface_hub.snapshot_download", download)
        return "owner/model"

    return publish


@pytest.fixture
def refusal(command):
    """Runs a command that must fail, and returns its message."""

    def run(*arguments, lines=1):
        with pytest.raises(SystemExit) as stop:
            command(*arguments)
        assert isinstance(stop.value.code, str) and len(stop.value.code.splitlines()) == lines, stop.value.code
        return stop.value.code

    return run
