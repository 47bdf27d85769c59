import json
import logging

import jax
import numpy as np
import pytest

from tests.vptsl_jax.tiny import BERT, DEBERTA, WORDS, hugging_face_model
from vptsl_jax.cli import main


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """Tiny models take far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def loggers_restored():
    """The commands take over the packages' loggers, which would hide later tests' records from `caplog`."""
    yield
    for package in ("grounding_core", "grounding_data", "jevjax", "vptsl_jax"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture
def vptsl(capsys):
    """Runs the command, and returns what it prints: parsed, with `--json`."""

    def run(*arguments):
        capsys.readouterr()
        main(list(map(str, arguments)))
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


@pytest.fixture
def refusal(vptsl):
    """Runs a command that must fail, and returns its message."""

    def run(*arguments, lines=1):
        with pytest.raises(SystemExit) as stop:
            vptsl(*arguments)
        assert isinstance(stop.value.code, str) and len(stop.value.code.splitlines()) == lines, stop.value.code
        return stop.value.code

    return run


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """For each family, a transformers model and the folder that it saved."""
    models = {}
    for config in (BERT, DEBERTA):
        model, folder = hugging_face_model(config), tmp_path_factory.mktemp(config.model_type)
        model.save_pretrained(folder)
        models[config.model_type] = model, folder
    (models["bert"][1] / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
    return models


@pytest.fixture
def random():
    return np.random.default_rng(0)
